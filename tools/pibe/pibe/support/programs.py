# SPDX-License-Identifier: GPL-2.0
"""Find and run external programs, with errors that say which package to install."""

import os
import shutil
import signal
from collections.abc import Mapping, Sequence
from pathlib import Path
from subprocess import PIPE, Popen

from pibe.support.errors import PibeError
from pibe.support.interruption import supervised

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


def describe_end(status: int) -> str:
    """Say how a program ended. `status` is negative for a signal, as subprocess gives it."""
    if status == -signal.SIGKILL:
        return "was killed, as happens when memory runs out"
    return f"died of signal {-status}" if status < 0 else f"failed with status {status}"


def run(
    command: Sequence[str | Path],
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
    timeout: float | None = None,
) -> str:
    """Return the output of `command`. If it fails, its complaint becomes the error."""
    child = Popen(command, cwd=cwd, env=env, stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True)
    with supervised(child):
        output, complaint = child.communicate(stdin, timeout)
    if child.returncode:
        cause = complaint.strip() or "no message"
        raise PibeError(f"{Path(command[0]).name} {describe_end(child.returncode)}: {cause}")
    return output
