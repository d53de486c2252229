# SPDX-License-Identifier: GPL-2.0
"""The files and the scripts with which a guest runs the programs, one after the other."""

import itertools
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from pibe.lab.guest_programs import Files, libraries
from pibe.lab.workloads.apps import packages
from pibe.lab.workloads.apps.programs import PROGRAMS, Program, Test
from pibe.lab.workloads.workload import compile_c

SET_PATH = "export PATH=$PATH:/usr/bin:/usr/sbin"
# This kills every process in the guest but init and the script. Servers that were left idle would
# still set timers, and so add to the next program's counts.
STOP_PROCESSES = "kill -KILL -1 2>/dev/null || true; wait 2>/dev/null; sleep 1"

_GUEST = Path(__file__).with_name("guest")
_KILLED = 128 + 9


def root_file_system(root: Path, patterns: Iterable[str]) -> Files:
    """Return these files of the packages in `root`, with their libraries and settings."""
    own = [path for pattern in patterns for path in sorted(root.glob(pattern))]
    return {
        "etc/passwd": b"root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
        "etc/group": b"root:x:0:\nnogroup:x:65534:\n",
        "etc/hosts": b"127.0.0.1 localhost\n",
        **{f"etc/{path.name}": path for path in _GUEST.glob("*.conf")},
        **{str(path.relative_to(root)): path for path in own},
        **libraries(own, root),
    }


@cache
def files() -> Files:
    """Return all that the guest needs. The first call in a build directory downloads packages."""
    programs = PROGRAMS.values()
    root = packages.unpacked([name for program in programs for name in program.packages])
    result = root_file_system(root, [name for program in programs for name in program.files])
    for program in programs:
        sources = [_GUEST / name for name in ("window.c", *program.preload)]
        for test in program.tests:
            result[_window(test)] = compile_c("-shared", "-fPIC", f'-DCALL="{test.call}"', *sources)
        for name, lines in program.first_lines.items():
            with (root / name).open("rb") as file:
                result[name] = b"".join(itertools.islice(file, lines))
    return result


def _window(test: Test) -> str:
    return f"/lib/window-{test.call}.so"


def script(program: Program, scales: Sequence[int] = (1,)) -> str:
    """Return a script that starts the program, runs its tests once for each scale, and stops it.

    A scale multiplies the work in a window. For each window the script prints "PROGRAM TEST UNITS".
    """
    tests = "".join(_test_script(program, test) for test in program.tests)
    return f"""
        {SET_PATH}
        cd /tmp
        {program.setup}
        for scale in {" ".join(map(str, scales))}; do
            sleep 1
            {tests}
        done
        {program.check}
        {STOP_PROCESSES}
        rm -rf /tmp/*
    """


def _test_script(program: Program, test: Test) -> str:
    window = f"WINDOW_CALLS=$((units * {test.calls_per_unit})) WINDOW_FORKS={test.forks}"
    # The pause lets RCU and the work queues free what the client left behind.
    return f"""
        units=$((scale * {test.units})) status=0
        {{ setsid env LD_PRELOAD={_window(test)} {window} {test.client}; }} >client.log 2>&1 ||
            status=$?
        if [ $status != {_KILLED} ]; then
            tail client.log
            echo "{program.name} stopped before the end of its test {test.name}"
            exit 1
        fi
        echo {program.name} {test.name} $units
        usleep 200000
    """
