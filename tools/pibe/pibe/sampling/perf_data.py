# SPDX-License-Identifier: GPL-2.0
"""Read the samples of a perf.data file, by running "perf script" on it."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Generator, Sequence
from contextlib import closing
from pathlib import Path

from pibe.sampling import perf_build_ids, perf_text
from pibe.sampling.options import HOW_TO_RECORD
from pibe.sampling.resolver import Resolver
from pibe.sampling.samples import Samples
from pibe.support.errors import PibeError
from pibe.support.programs import require

MAGIC = b"PERFILE2"

# This warning is hidden, because perf needs no symbols to print addresses.
_NO_SYMBOLS = re.compile(r"^No kallsyms or vmlinux .*\n", re.MULTILINE)
_RELEASE = re.compile(r"^# os release : (\S+)", re.MULTILINE)


def read(
    path: Path, name: str, vmlinux: Path | None, directories: Sequence[Path]
) -> tuple[Resolver, Samples]:
    build_ids = perf_build_ids.read(path / "data" if path.is_dir() else path, name)
    release = None if vmlinux else _RELEASE.search("".join(_script(path, name, "--header-only")))
    with closing(_script(path, name, "-F", "brstack", "--show-mmap-events")) as lines:
        return perf_text.read(
            lines,
            name,
            vmlinux,
            directories,
            build_ids=build_ids,
            release=release[1] if release else None,
        )


def _script(path: Path, name: str, *arguments: str) -> Generator[str, None, None]:
    """Yield the lines that perf prints. Its warnings, as of lost samples, go on to the user."""
    with (
        tempfile.TemporaryDirectory(prefix="pibe-no-symbols-") as empty,
        tempfile.TemporaryFile("w+", errors="replace") as complaints,
    ):
        # Unless forced, perf refuses another user's file, which could make it parse any program.
        # Addresses need no symbols, so it gets a root that has no programs.
        command = [
            *(require("perf", "linux-perf"), "script", "--force", f"--symfs={empty}"),
            *(*arguments, "-i", str(path.absolute())),
        ]
        with subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=complaints,
            text=True,
            errors="replace",
        ) as perf:
            assert perf.stdout
            yield from perf.stdout
        complaints.seek(0)
        said = complaints.read()
    if perf.returncode:
        cause = " ".join(said.split()) or "no message"
        raise PibeError(
            f"{name}: perf cannot read its branch records: {cause}; "
            f"{HOW_TO_RECORD}, or run 'perf script -F brstack "
            "--show-mmap-events' where it was recorded and import that text"
        )
    sys.stderr.write(_NO_SYMBOLS.sub("", said))
