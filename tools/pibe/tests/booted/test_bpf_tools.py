# SPDX-License-Identifier: GPL-2.0
"""Test that Debian's BPF tools report the same events as on stock Linux, for a fixed workload."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import pytest

from pibe.lab.guest_programs import program
from support import still_guest

pytestmark = pytest.mark.fleet

# This goes once through the steps of data/call_steps.c.
WORKLOAD = "count_calls buffer 0 >/dev/null"
# In these seconds of the guest's, a tool attaches. They follow the instructions, not the host.
STARTUP = 5

OURS = r"count_calls +"
ADDRESSES = r"([\d.]+) +([\d.]+)"
BPFTRACE_MAP = r"^(@.*\]): (\d+)$"
ARGUMENTS = """
    kfunc:tcp_sendmsg { @sent[args->size] = count(); }
    kprobe:ovl_permission /comm == "count_calls"/ { @permitted[arg2] = count(); }
    kretfunc:vfs_read /comm == "count_calls"/ { @read[retval] = count(); }
    kprobe:do_filp_open /comm == "count_calls"/ { @opened[str(*(uint64 *)arg1)] = count(); }
"""


class Tool(NamedTuple):
    command: str
    event: str
    """A pattern whose groups are an event, without its time, process ID and random ports."""
    least: int
    """The workload is known to cause this many events."""


TOOLS = {
    "opensnoop": Tool("opensnoop", rf"{OURS}(-?\d+) +(\d+) (\S+)", 11),
    # The workload falls into one of the intervals, and in the others nothing happens.
    "vfsstat": Tool(f"vfsstat 1 {STARTUP + 2}", r": +([1-9]\d*)" + r" +(\d+)" * 4, 1),
    "tcpconnect": Tool("tcpconnect", rf"{OURS}(\d) +{ADDRESSES}", 2),
    "tcplife": Tool("tcplife", rf"{OURS}([\d.]+) +\d+ +([\d.]+) +\d+ +(\S+) +(\S+)", 4),
    "tcptracer": Tool("tcptracer", rf"^(\w) \d+ +{OURS}(\d) +{ADDRESSES}", 8),
    "tcpconnlat": Tool("tcpconnlat", rf"{OURS}(\d) +{ADDRESSES}", 2),
    "solisten": Tool("solisten", rf"{OURS}(\d+) +(\d+) +(\w+) +\d+ +(\S+)", 2),
    "capable": Tool("capable", rf"{OURS}\d+ +(\w+) +(\d) +(\w+)", 5),
    "filetop": Tool("filetop --noclear --all --rows 100 1000", rf"{OURS}(.*)", 15),
    "vfscount.bt": Tool("bpftrace /vfscount.bt", BPFTRACE_MAP, 15),
    "bpftrace": Tool(f"bpftrace -e '{ARGUMENTS}'", BPFTRACE_MAP, 10),
}


def events(name, output):
    return Counter(re.findall(TOOLS[name].event, output, re.MULTILINE))


def run_tools(kernel):
    """Return each tool's output. They run one at a time, so that none opens another's gates."""
    files = {"vfscount.bt": Path("/usr/sbin/vfscount.bt")}
    script = ""
    for name, tool in TOOLS.items():
        command = tool.command.split()[0]
        files |= program(command, "bpftrace" if command == "bpftrace" else "libbpf-tools")
        # vfsstat has ended by itself when the others are interrupted.
        script += f"""
        {tool.command} >/out/{name} &
        sleep {STARTUP}.5; {WORKLOAD}; sleep 3
        kill -INT $! 2>/dev/null || true
        wait $!
        observe gates {name} >>/out/open
        """
    return still_guest.run(kernel, script, files=files)


@pytest.fixture(scope="module")
def expected(kernel):
    return run_tools(kernel("fleet-baseline"))


@pytest.fixture(scope="module")
def seen(kernel):
    return run_tools(kernel("fleet"))


@pytest.mark.parametrize("name", TOOLS)
def test_a_tool_reports_the_same_events(expected, seen, name):
    assert events(name, expected[name]).total() >= TOOLS[name].least, expected[name]
    assert events(name, seen[name]) == events(name, expected[name])


@pytest.mark.parametrize("name", TOOLS)
def test_a_missing_event_is_noticed(expected, name):
    fewer = re.sub(TOOLS[name].event, "", expected[name], count=1, flags=re.MULTILINE)
    assert events(name, fewer) != events(name, expected[name])


def test_no_tool_leaves_a_gate_open(seen):
    assert seen["open"] == ""
