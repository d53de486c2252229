# SPDX-License-Identifier: GPL-2.0
"""Choose the source for "pibe record", and start it."""

import argparse
import os
import re
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from pibe.collector.build import find_collector
from pibe.collector.session import Session
from pibe.support.counters import DEBUGFS, Counters, Sampler, Unavailable
from pibe.support.errors import PibeError
from pibe_kbuild.dispatch import warn

SOURCES = ("counters", "lbr", "bpf", "timer")

_NOTES = Path("/sys/kernel/notes")
# An ELF note: the sizes of "GNU" and of a SHA-1, NT_GNU_BUILD_ID, and those two.
_BUILD_ID_NOTE = re.compile(rb"\x04\0\0\0\x14\0\0\0\x03\0\0\0GNU\0(.{20})", re.DOTALL)


class Recording(NamedTuple):
    description: str
    stop: Callable[[], bytes]
    is_profile: bool = False
    """Whether `stop` returns a finished profile, rather than samples."""


def start_best(args: argparse.Namespace, cleanup: ExitStack) -> Recording:
    """Start the best source that works here, and tell the user why no better one does."""
    starters = {"counters": _start_counters, "lbr": _start_sampler}
    if args.source in starters:
        starters = {args.source: starters[args.source]}
    elif args.source:
        starters = {}

    for name, start in starters.items():
        try:
            with ExitStack() as attempt:
                recording = start(args, attempt)
                cleanup.push(attempt.pop_all())
                break
        except Unavailable as error:
            if args.source:
                raise PibeError(f"{error}; without --source, the best one is taken") from None
            print(f"pibe: not {name}: {error}", file=sys.stderr)
    else:
        # A user who gave --debugfs wants the profilers in it, so do not fall back on the collector.
        if args.debugfs != DEBUGFS and not args.source:
            raise PibeError(f"{args.debugfs} has no usable profiler; try without --debugfs")
        recording = _start_collector(args, cleanup)
    print(f"pibe: {recording.description}", file=sys.stderr)
    return recording


def _start_counters(args: argparse.Namespace, cleanup: ExitStack) -> Recording:
    counters = Counters(args.debugfs)
    cleanup.enter_context(counters.borrowed())
    _warn_unused(args, "counters", "period", "frequency", "slots", "raw", "vmlinux", "modules")
    counters.restart()
    return Recording("source counters (every call, exactly)", counters.stop, is_profile=True)


def _start_sampler(args: argparse.Namespace, cleanup: ExitStack) -> Recording:
    sampler = Sampler(args.debugfs)
    cleanup.enter_context(sampler.borrowed())
    sampler.probe()
    _check_resolvable(args)
    _warn_unused(args, "lbr", "frequency")
    period = cleanup.enter_context(sampler.setting("period", args.period))
    cleanup.enter_context(sampler.setting("sample_slots", args.slots))
    sampler.restart()
    description = f"source lbr (a window of branch records every {period} branches)"
    return Recording(description, sampler.stop)


def _start_collector(args: argparse.Namespace, cleanup: ExitStack) -> Recording:
    """Start the collector. Without --source, it chooses between bpf and timer by itself."""
    _check_resolvable(args)
    options = [
        f"--{name}={value}"
        for name in ("source", "period", "frequency", "slots")
        if (value := getattr(args, name))
    ]
    session = cleanup.enter_context(Session(find_collector(), options))
    return Recording(session.description, session.stop)


def _warn_unused(args: argparse.Namespace, source: str, *options: str) -> None:
    for option in options:
        if getattr(args, option):
            warn(f"the source {source} has no use for --{option}; --source chooses another")


def _check_resolvable(args: argparse.Namespace) -> None:
    """Check that the samples can be resolved, before the workload runs rather than after."""
    if args.raw and not args.vmlinux:
        return
    instead = "or else record with --raw and no --vmlinux, and run 'pibe import' elsewhere"
    try:
        from pibe.sampling.locate import find_vmlinux
    except ModuleNotFoundError as error:
        raise PibeError(
            f"resolving samples needs the Python package {error.name}; "
            f"install pibe with pip, {instead}"
        ) from None
    try:
        find_vmlinux(_running_build_id(), os.uname().release, args.vmlinux)
    except PibeError as error:
        raise PibeError(f"{error}, {instead}") from None


def _running_build_id() -> str | None:
    note = _BUILD_ID_NOTE.search(_NOTES.read_bytes()) if _NOTES.exists() else None
    return note[1].hex() if note else None
