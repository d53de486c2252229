# SPDX-License-Identifier: GPL-2.0
"""Time the kernel that is running, and compare it with the saved times of another boot."""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

from pibe.lab.bench.intervals import unpaired_overhead
from pibe.lab.bench.rounds import Timings, time_in_turn
from pibe.lab.bench.timed import report, stopwatch
from pibe.lab.result_cache import ResultCache
from pibe.support import programs
from pibe.support.errors import PibeError
from pibe.support.host_cpu import describe_cpu
from pibe.support.progress import Steps
from pibe_kbuild.atomic import write_atomically
from pibe_kbuild.dispatch import warn

RUNNING, SAVED = "running", "saved"

_MAX_SAVED_BYTES = 2**24
_REMEDY = "save one with 'pibe bench --running --json > FILE'"


def _time_once(directory: Path) -> Timings:
    """Run the stopwatch pinned to one CPU, which the tests that switch tasks assume."""
    cpu = str(max(os.sched_getaffinity(0)))
    pin = (programs.require("taskset", "util-linux"), "--cpu-list", cpu)
    return stopwatch.parse(programs.run([*pin, stopwatch.COMMAND], cwd=directory))


def _time(rounds: int) -> report.Samples:
    # The machine that is being measured may have no build directory, so use the user's cache.
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    with (
        Steps() as steps,
        tempfile.TemporaryDirectory(prefix="pibe-timed-") as scratch,
        ResultCache(Path(home, "pibe")).until_finished(stopwatch.programs()) as finished,
    ):
        for name, program in stopwatch.programs().items():
            write_atomically(Path(scratch, name), program, 0o755)
        timings = time_in_turn({RUNNING: Path(scratch)}, _time_once, rounds, steps, finished)
    return report.by_test(timings[RUNNING])


def _are_times(times: object) -> bool:
    if not isinstance(times, list) or len(times) < 2:
        return False
    return all(isinstance(time, int | float) and 0 < time < sys.maxsize for time in times)


def read_saved(path: Path) -> report.Samples:
    """Read the times that "pibe bench --running --json" printed, and check that they are usable."""
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_SAVED_BYTES + 1)
        if len(content) > _MAX_SAVED_BYTES:
            raise PibeError(f"{path} has over {_MAX_SAVED_BYTES >> 20} MiB; {_REMEDY}")
        saved = json.loads(content)
        cpu, samples = saved["cpu"], dict(saved["samples"][RUNNING])
    except OSError as error:
        raise PibeError(f"cannot read {path}: {error.strerror}; {_REMEDY}") from None
    except json.JSONDecodeError as error:
        raise PibeError(f"{path}:{error.lineno}: not JSON: {error.msg}; {_REMEDY}") from None
    except (KeyError, TypeError, ValueError, RecursionError):
        raise PibeError(f"{path} is not a result of --running; {_REMEDY}") from None
    for test in (stopwatch.MEAN, *samples):
        if not _are_times(samples.get(test)):
            raise PibeError(f"{path}: {test!r} needs two or more times above zero; {_REMEDY}")
    if cpu != describe_cpu():
        warn(f"{path} is from another CPU, {cpu!r}, so the kernel is not all that differs")
    return samples


def run(args: argparse.Namespace) -> int:
    saved = read_saved(args.against) if args.against else {}
    running = _time(args.rounds)
    samples, overheads = {RUNNING: running}, {}
    if saved:
        if saved.keys() != running.keys():
            raise PibeError(f"{args.against} has other tests than this version of pibe; {_REMEDY}")
        samples = {SAVED: {test: saved[test] for test in running}, **samples}
        overheads[RUNNING] = {t: unpaired_overhead(running[t], saved[t]) for t in running}
    method = f"timed on the running kernel, {os.uname().release}"
    report.present(report.Results(method, describe_cpu(), samples, overheads), args)
    return 0
