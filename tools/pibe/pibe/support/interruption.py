# SPDX-License-Identifier: GPL-2.0
"""Let Ctrl-C, SIGTERM and SIGHUP end a command at once, while still running its clean-up."""

import signal
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from subprocess import Popen

# The handler may cut into the main thread anywhere, so no lock guards these two.
_children: set[Popen[str]] = set()
_interrupted = threading.Event()


def _interrupt(number: int, _: object) -> None:
    # Only the main thread gets the exception, and it then waits for the others.
    _interrupted.set()
    for child in list(_children):
        child.kill()
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


@contextmanager
def interruptible() -> Iterator[None]:
    """Turn those signals into an exception inside the block. Only the main thread may use this.

    A signal that nohup or a shell has set to be ignored stays ignored.
    """
    handlers = {
        number: signal.signal(number, _interrupt)
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
        if signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        _interrupted.clear()


@contextmanager
def supervised(child: Popen[str]) -> Iterator[Popen[str]]:
    """End `child` when the block ends or the command is interrupted. Any thread may use this."""
    with child:
        _children.add(child)
        try:
            if _interrupted.is_set():
                raise CancelledError
            yield child
        finally:
            child.kill()
            _children.discard(child)
