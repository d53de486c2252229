# SPDX-License-Identifier: GPL-2.0
"""Run several makes side by side, under one limit on their jobs."""

import os
import select
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress

from pibe.support.programs import require


class Jobs:
    """A GNU make jobserver: a pipe that holds one byte for each job that may start."""

    def __init__(self, limit: int) -> None:
        self._take, self._give = os.pipe()
        os.set_blocking(self._take, False)
        os.write(self._give, b"+" * limit)
        self._mutex = threading.Lock()
        self._running: set[int] = set()
        self._cancelled = False

    def close(self) -> None:
        os.close(self._take)
        os.close(self._give)

    @contextmanager
    def slot(self) -> Iterator[None]:
        """Wait for a free slot and hold it. Make runs its first job without taking one."""
        token = b""
        while not token:
            select.select([self._take], [], [])
            with suppress(BlockingIOError):
                token = os.read(self._take, 1)
        try:
            yield
        finally:
            os.write(self._give, token)

    def make(
        self,
        arguments: Sequence[str],
        env: Mapping[str, str],
        on_line: Callable[[str], None],
        locks: Sequence[int] = (),
    ) -> int:
        """Run make and return its exit status. The caller must hold a slot().

        Make inherits the descriptors in `locks`, so they stay locked for as long as it runs.
        """
        with self._mutex:
            if self._cancelled:
                raise CancelledError
            process = subprocess.Popen(
                [require("make", "make"), *arguments],
                env={**env, "MAKEFLAGS": f"-j --jobserver-auth={self._take},{self._give}"},
                pass_fds=(self._take, self._give, *locks),
                process_group=0,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
            )
            self._running.add(process.pid)
        with process:
            try:
                for line in process.stdout or ():
                    on_line(line.rstrip("\n"))
            finally:
                with self._mutex:
                    self._running.remove(process.pid)
        return process.returncode

    def cancel(self) -> None:
        """Stop every make. Each deletes its half-written targets."""
        with self._mutex:
            self._cancelled = True
            for group in self._running:
                os.killpg(group, signal.SIGTERM)
