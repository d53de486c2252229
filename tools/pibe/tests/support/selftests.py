# SPDX-License-Identifier: GPL-2.0
"""Build PIBE's kselftests, run them and its KUnit suites in guests, and read what they leave."""

import re
import subprocess
from functools import cache

PIBE = "/sys/kernel/debug/pibe"
HARDENED = ["defended", "pibe"]
WITH_PIBE = ["defended", "profile", "pibe"]

# QEMU's CPU model, boot options, and the return thunk that stock Linux selects for them.
MACHINES = {
    "no-thunk": ("max", "", None),
    "srso": ("EPYC-Rome", "", "srso_return_thunk"),
    "srso-alias": ("EPYC-Milan", "", "srso_alias_return_thunk"),
    "retbleed": ("EPYC-Rome", "spec_rstack_overflow=off", "retbleed_return_thunk"),
    "its": ("Skylake-Client", "", "its_return_thunk"),
    "call-depth": (
        "Skylake-Client",
        "spectre_v2=retpoline retbleed=stuff",
        "call_depth_return_thunk",
    ),
}

LIVE_TEXT = f"""
cat {PIBE}/status >/out/status.txt
grep -r . /sys/devices/system/cpu/vulnerabilities | sort >/out/vulnerabilities
./live_text_test >/out/without-module 2>&1 || true
insmod module/pibe_selftest.ko
./live_text_test >/out/with-module 2>&1 || true
"""

KUNIT = """
insmod /modules/kunit.ko enable=1
for suite in /modules/pibe*kunit.ko; do
    dmesg -c >/dev/null
    insmod $suite
    dmesg >/out/${suite##*/}
done
"""

LIVE_SWITCHES = f"""
cat {PIBE}/status >/out/status.txt
grep -w _stext /proc/kallsyms >/out/base
./switches_test >/out/switches 2>&1 || true
"""

INTERRUPTS = """
insmod /modules/kunit.ko enable=1
dmesg -c >/dev/null
insmod /modules/pibe_interrupt_kunit.ko
dmesg
"""


@cache
def selftest_programs(workspace, scratch):
    output = scratch / "selftest-programs"
    output.mkdir()
    source = workspace.source / "tools/testing/selftests/pibe"
    # Each kernel comes with its own build of the module.
    options = [f"OUTPUT={output}", "LDFLAGS=-static", "USERCFLAGS=-Werror", "TEST_GEN_MODS_DIR="]
    subprocess.run(["make", "-C", source, *options], check=True)
    return {f"selftests/{path.name}": path for path in output.glob("*_test")}


def as_text(files):
    return {path: content.decode() for path, content in files.items()}


def files_left_by(run, script):
    """Return a function of (NAME, MACHINE, OPTIONS) that gives the script's files, as text."""

    @cache
    def on_machine(name, machine, options=""):
        cpu, cmdline, _ = MACHINES[machine]
        result = run(name, script, cpu=cpu, cmdline=f"{cmdline} {options}")
        return as_text(result.files)

    return on_machine


def parse_status(text):
    return dict(line.split(": ", 1) for line in text.splitlines())


def stock_thunk(status):
    thunks = parse_status(status)["return-thunk"].split(", then ")
    return next((name for name in thunks if name != "none" and not name.startswith("pibe_")), None)


def parse_edges(profile):
    lines = [line.split("\t") for line in profile.decode().splitlines() if line[0] != "#"]
    edges = {tuple(edge): int(count) for count, *edge in lines}
    assert len(edges) == len(lines), "equal edges were not merged"
    return edges


def switched_sites(files):
    """Return how many returns and calls the selftest found switched."""
    found = re.search(r"(\d+) returns and (\d+) calls are switched", files["switches"])
    return int(found[1]), int(found[2])
