# SPDX-License-Identifier: GPL-2.0
"""Build the timer around the kernel's own thunks and switch emitter, and run it."""

import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from pibe.support.errors import PibeError
from pibe.support.paths import OVERLAY
from pibe.support.programs import run, search_path

# One round gives, for each probe, the ticks of one operation or why it was not measured.
Round = dict[str, float | str]

ROUNDS = 15

_SOURCES = Path(__file__).with_name("timer")
_KERNEL_SOURCES = OVERLAY / "arch/x86/pibe"
_EMITTER = "switch/emit.c"
_ROUTES = (
    ("-DWITHOUT_LVI",),
    *((f"-DSTOCK_{stock}", "-DCONFIG_PIBE_LVI") for stock in ("NONE", "PLACED", "SAFE", "DEPTH")),
)


def find_compiler() -> list[str]:
    if chosen := shlex.split(os.environ.get("CC", "")):
        if not shutil.which(chosen[0]):
            raise PibeError(f"CC names {chosen[0]}, which is missing; unset it or correct it")
        return chosen
    for name in ("cc", "gcc", "clang"):
        if path := shutil.which(name, path=search_path()):
            return [path]
    raise PibeError("timing needs a C compiler; install gcc or clang, or name one in CC")


def build_timer(work: Path) -> Path:
    for source in (_EMITTER, "harden/thunks.S"):
        text = (_KERNEL_SOURCES / source).read_text()
        for header in re.findall(r"^#include <(.+)>", text, re.MULTILINE):
            (work / header).parent.mkdir(exist_ok=True)
            (work / header).touch()

    compiler = [
        *find_compiler(),
        *("-O2", "-D_GNU_SOURCE", "-include", str(_SOURCES / "kernel.h")),
        *("-I", str(_KERNEL_SOURCES), "-idirafter", str(work)),
        # A switch holds 32-bit addresses, and a shadow stack would stop every retpoline.
        *("-fno-pie", "-fcf-protection=none"),
    ]
    routes = [work / f"routes{number}.o" for number in range(len(_ROUTES))]
    sources = [_SOURCES / "probes.S", *sorted(_SOURCES.glob("*.c")), _KERNEL_SOURCES / _EMITTER]
    timer = work / "timer"
    try:
        for output, defines in zip(routes, _ROUTES, strict=True):
            run([*compiler, *defines, "-c", _SOURCES / "routes.S", "-o", output])
        run([*compiler, "-no-pie", *sources, *routes, "-o", timer])
    except PibeError as error:
        raise PibeError(
            f"cannot build the timer: {error}\n"
            "It needs GCC or Clang, and the C library's headers (libc6-dev, glibc-devel)"
        ) from None
    if not os.access(timer, os.X_OK):
        raise PibeError(f"{work.parent} allows no programs; set TMPDIR to a directory that does")
    return timer


def parse_reading(text: str) -> float | str:
    """Parse one result of the timer or the module: a number, or "- " and why there is none."""
    return text[2:].strip() if text.startswith("- ") else float(text)


def parse_round(output: str) -> Round:
    lines = (line.split(maxsplit=1) for line in output.splitlines())
    return {name: parse_reading(reading) for name, reading in lines}


def time_probes(show: Callable[[str], None]) -> list[Round]:
    """Build the timer, and return the results of its rounds.

    Each round is a new process, so that the intervals cover what varies from one process to the
    next.
    """
    with tempfile.TemporaryDirectory(prefix="pibe-cost-") as scratch:
        show("compiling")
        timer = build_timer(Path(scratch))
        rounds = []
        for number in range(1, ROUNDS + 1):
            show(f"round {number} of {ROUNDS}")
            rounds.append(parse_round(run([timer])))
        return rounds
