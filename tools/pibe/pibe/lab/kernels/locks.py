# SPDX-License-Identifier: GPL-2.0
"""Named locks that hold between threads and between commands in one build directory."""

import fcntl
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from pibe.lab.kernels.definitions import Tree
from pibe.support.progress import Steps

_RETRY_SECONDS = 0.2


class Locks:
    """Each lock is a context manager that yields the descriptor of its file.

    A child process that inherits the descriptor keeps the lock, even if this process dies first.
    """

    def __init__(self, directory: Path, steps: Steps) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self._directory = directory
        self._steps = steps
        self._cancelled = threading.Event()

    def exclusive(self, name: str) -> AbstractContextManager[int]:
        return self._held(name, fcntl.LOCK_EX)

    def shared(self, name: str) -> AbstractContextManager[int]:
        return self._held(name, fcntl.LOCK_SH)

    def objects(self, tree: Tree) -> AbstractContextManager[int]:
        """Whoever holds this lock has the object directory to itself."""
        return self.exclusive(f"{tree.name}.objects")

    def cancel(self) -> None:
        """Make every thread that waits for a lock give up."""
        self._cancelled.set()

    @contextmanager
    def _held(self, name: str, mode: int) -> Iterator[int]:
        with (self._directory / name).open("w") as file:
            if not _try_lock(file.fileno(), mode):
                with self._steps.step(f"Waiting for another build's use of {name}"):
                    # A thread that blocks in flock() could not be cancelled.
                    while not _try_lock(file.fileno(), mode):
                        if self._cancelled.wait(_RETRY_SECONDS):
                            raise CancelledError
            yield file.fileno()


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
