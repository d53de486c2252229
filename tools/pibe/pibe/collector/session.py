# SPDX-License-Identifier: GPL-2.0
"""Run the collector beside a workload."""

import subprocess
from pathlib import Path
from typing import Self

from pibe.support.errors import PibeError
from pibe_kbuild.dispatch import warn


class Session:
    """Runs the collector from the start of the `with` block. It stops when its input is closed."""

    def __init__(self, program: Path, options: list[str]) -> None:
        self._program = program
        self._options = options

    def __enter__(self) -> Self:
        self._process = subprocess.Popen(
            [self._program, *self._options, "--output", "/proc/self/fd/1"],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            # In a session of its own, the collector misses the Ctrl-C that ends the workload.
            start_new_session=True,
        )
        assert self._process.stdout
        self.description = self._process.stdout.readline().decode()
        if not self.description.endswith("\n"):
            self.stop()
            raise PibeError(f"{self._program} did not start; build it again with 'pibe collector'")
        self.description = self.description.strip()
        return self

    def stop(self) -> bytes:
        """Stop the collector, and return its samples."""
        samples, complaints = self._process.communicate()
        prefix = f"{self._program.name}: "
        lines = [line.removeprefix(prefix) for line in complaints.decode().splitlines()]
        if status := self._process.returncode:
            raise PibeError("; ".join(lines) or f"{self._program} ended with status {status}")
        for line in lines:
            warn(line)
        return samples

    def __exit__(self, *_: object) -> None:
        with self._process:
            self._process.kill()
