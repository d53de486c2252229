# SPDX-License-Identifier: GPL-2.0
"""pibe record and pibe export on real kernels, with this machine's Python in the guest."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import pibe
import pibe_kbuild
from pibe_kbuild.profile import parse_profile

READS = 3000
LIST_MODULES = """
import contextlib, io, runpy, sys
with contextlib.suppress(SystemExit), contextlib.redirect_stdout(io.StringIO()):
    sys.argv[1:] = ["record", "--help"]
    runpy.run_module("pibe", run_name="__main__")
for module in list(sys.modules.values()):
    print(getattr(module, "__file__", ""))
"""


@pytest.fixture(scope="module")
def command_files():
    """/bin/pibe, and what it loads, at the same paths as here."""
    python = os.path.realpath(sys.executable)
    path = os.pathsep.join(str(Path(each.__file__).parents[1]) for each in (pibe, pibe_kbuild))
    modules = subprocess.check_output(
        [python, "-S", "-c", LIST_MODULES], env={"PYTHONPATH": path}, text=True
    ).splitlines()
    binaries = [python, *(name for name in modules if name.endswith(".so"))]
    linked = subprocess.check_output(["ldd", *binaries], text=True)
    libraries = re.findall(r"(/.*) \(0x", linked)
    # Python finds its library by os.py, which it never loads from the file.
    names = [python, os.__file__, str(Path(pibe.__file__).with_name("__main__.py"))]
    script = f"#!/bin/sh\nPYTHONPATH='{path}' exec '{python}' -S -m pibe \"$@\"\n"
    return {"bin/pibe": script.encode()} | {
        name: Path(name) for name in [*names, *modules, *libraries] if name
    }


@pytest.fixture(scope="module")
def saved(boot, command_files):
    script = f"""
        cd /out
        debug=/sys/kernel/debug/pibe
        attempt() {{ name=$1; shift; "$@" 2>$name || echo "status $?" >>$name; }}

        echo 0 >$debug/enable
        pibe record -o recorded -- dd if=/dev/zero of=/dev/null bs=1 count={READS}
        cat $debug/enable >left-off
        pibe export -o exported
        cat $debug/edges >edges

        echo 1 >$debug/enable
        attempt nested pibe record -o outer -- pibe record -o inner -- true
        cat $debug/enable >left-on
        echo 0 >$debug/enable

        mkdir -p /etc
        echo nobody:x:65534:65534::/:/bin/sh >/etc/passwd
        attempt not-root su nobody -c 'pibe record -o /tmp/profile -- true'
        umount /sys/kernel/debug
        attempt not-mounted pibe record -o refused -- true
    """
    return boot("profile", script, files=command_files).check().files


def test_record_counts_the_command(saved):
    counts = parse_profile(saved["recorded"], "recorded").counts
    reads = sum(n for edge, n in counts.items() if edge.callee == "drivers/char/mem.c:read_zero")
    assert reads == READS


def test_export_saves_what_the_kernel_prints(saved):
    assert saved["exported"] == saved["edges"] == saved["recorded"]


def test_counting_is_left_as_it_was(saved):
    assert (saved["left-off"], saved["left-on"]) == (b"0\n", b"1\n")


def test_profile_is_saved_when_the_command_fails(saved):
    assert parse_profile(saved["outer"], "outer").counts


@pytest.mark.parametrize(
    ("attempt", "remedy"),
    [
        ("nested", b"another 'pibe record'"),
        ("not-root", b"run this as root"),
        ("not-mounted", b"mount -t debugfs"),
    ],
)
def test_refusal(saved, attempt, remedy):
    assert remedy in saved[attempt] and saved[attempt].endswith(b"status 1\n")
    assert not {"inner", "refused"} & saved.keys()


@pytest.mark.parametrize(
    ("name", "cmdline", "remedy"),
    [
        ("baseline", "", "CONFIG_PIBE_PROFILE=y"),
        ("profile", "lockdown=integrity", "boot without lockdown"),
    ],
)
def test_kernel_that_cannot_be_profiled(boot, command_files, name, cmdline, remedy):
    script = "pibe record -o /out/profile -- touch /out/ran"
    result = boot(name, script, files=command_files, cmdline=cmdline)
    assert remedy in result.output
    assert (result.status, result.files) == (1, {})
