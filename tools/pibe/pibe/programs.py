# SPDX-License-Identifier: GPL-2.0
"""Find and run the external programs that the demo and the benchmarks need."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from pibe.errors import PibeError

_LLVM_BIN = "/usr/lib/llvm-22/bin"


def search_path() -> str:
    """Return PATH with the supported LLVM release first."""
    return os.pathsep.join([_LLVM_BIN, *os.get_exec_path()])


def require(program: str, package: str) -> str:
    """Return the path of `program`, which Debian ships in `package`."""
    path = shutil.which(program, path=search_path())
    if path is None:
        raise PibeError(f"{program} is missing; install the package {package}")
    return path


def run(
    command: Sequence[str | Path],
    *,
    cwd: Path | None = None,
    stdin: str = "",
    timeout: float | None = None,
) -> str:
    """Return the output of `command`. If it fails, its complaint becomes the error."""
    done = subprocess.run(
        command, cwd=cwd, input=stdin, timeout=timeout, capture_output=True, text=True, check=False
    )
    if done.returncode:
        cause = done.stderr.strip() or "no message"
        raise PibeError(f"{Path(command[0]).name} failed with status {done.returncode}: {cause}")
    return done.stdout
