# SPDX-License-Identifier: GPL-2.0
"""Patch and merge text with git, always on copies in a temporary directory."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from pibe.errors import PibeError


def _git(directory: str, *arguments: str | Path) -> subprocess.CompletedProcess[bytes]:
    program = shutil.which("git")
    if program is None:
        raise PibeError("git is missing; install the package git")
    # No repository and no configuration, whatever surrounds the directory or the caller.
    environment = {"GIT_DIR": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    return subprocess.run(
        [program, *arguments], cwd=directory, env=environment, capture_output=True, check=False
    )


def _apply(directory: str, patch: Path, *options: str) -> bytes:
    result = _git(directory, "apply", "--whitespace=nowarn", *options, patch.absolute())
    if result.returncode:
        cause = os.fsdecode(result.stderr).partition("\n")[0].removeprefix("error: ")
        raise PibeError(
            f"{patch.name} does not apply ({cause}); restore the stock text of that file"
        )
    return result.stdout


def patched_names(series: Sequence[Path]) -> set[str]:
    """Return the names of the files that the patches change."""
    with tempfile.TemporaryDirectory() as directory:
        listing = b"".join(_apply(directory, patch, "--numstat", "-z") for patch in series)
    return {os.fsdecode(entry.split(b"\t", 2)[2]) for entry in listing.split(b"\0") if entry}


def apply(series: Sequence[Path], files: Mapping[str, bytes], *options: str) -> dict[str, bytes]:
    """Return `files` as they are after the patches. The options are for "git apply"."""
    with tempfile.TemporaryDirectory() as directory:
        for name, content in files.items():
            copy = Path(directory, name)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)
        for patch in series:
            _apply(directory, patch, *options)
        return {name: Path(directory, name).read_bytes() for name in files}


def merge(ours: bytes, base: bytes, theirs: bytes) -> bytes | None:
    """Return `ours` with the changes from `base` to `theirs`, or None if they conflict."""
    versions = {"ours": ours, "base": base, "theirs": theirs}
    with tempfile.TemporaryDirectory() as directory:
        for name, content in versions.items():
            Path(directory, name).write_bytes(content)
        result = _git(directory, "merge-file", "--stdout", *versions)
    return None if result.returncode else result.stdout
