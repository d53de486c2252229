# SPDX-License-Identifier: GPL-2.0
"""Replace the standard streams, so that lost output is an error and a lost message is not."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import TYPE_CHECKING, TextIO

from pibe_kbuild.errors import PibeError

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_STDOUT, _STDERR = 1, 2
# A closed standard descriptor is opened on one of these files, or else the next file to be opened
# would get its number. Writing to standard output still fails, also by the name /dev/stdout.
_PLACEHOLDERS = ((os.devnull, os.O_RDONLY), ("/dev/full", os.O_RDONLY), (os.devnull, os.O_WRONLY))


class _Descriptor(io.FileIO):
    """A descriptor that drops all output after its first failure, so that it fails only once."""

    def __init__(self, number: int) -> None:
        super().__init__(number, "w", closefd=False)
        self.failure: OSError | None = None

    def write(self, data: ReadableBuffer) -> int:
        if not self.failure:
            try:
                return os.write(self.fileno(), data)
            except OSError as error:
                self.failure = error
                self.check()
        return memoryview(data).nbytes

    def check(self) -> None:
        # A lost message is no reason to give up the work, which may be a long recording.
        if not self.failure or self.fileno() == _STDERR:
            return
        if isinstance(self.failure, BrokenPipeError):
            raise self.failure
        raise PibeError(
            f"cannot write to standard output: {self.failure.strerror}; "
            "send it to an open file that has room"
        )


class _Stream(io.TextIOWrapper):
    """A text stream that always buffers, since Python otherwise overlooks a short write."""

    def __init__(self, number: int, model: TextIO | None) -> None:
        self.descriptor = _Descriptor(number)
        is_unbuffered = getattr(model, "write_through", True)
        super().__init__(
            io.BufferedWriter(self.descriptor),
            encoding=model.encoding if model else "utf-8",
            errors=model.errors if model else "backslashreplace",
            line_buffering=is_unbuffered or bool(model and model.line_buffering),
        )


def _fill_closed_descriptors() -> None:
    for number, (device, mode) in enumerate(_PLACEHOLDERS):
        try:
            os.fstat(number)
        except OSError:
            os.set_inheritable(os.open(device, mode), True)


@contextmanager
def standard_streams() -> Iterator[None]:
    """Replace Python's own output streams inside the block, but not any that a caller has set."""
    _fill_closed_descriptors()
    with ExitStack() as stack:
        if sys.stdout is sys.__stdout__:
            stack.enter_context(redirect_stdout(_Stream(_STDOUT, sys.stdout)))
        if sys.stderr is sys.__stderr__:
            stack.enter_context(redirect_stderr(_Stream(_STDERR, sys.stderr)))
        stack.callback(sys.stderr.flush)
        yield


def finish_output() -> None:
    """Fail if any output was lost, even if the code that wrote it ignored the error."""
    sys.stdout.flush()
    if isinstance(sys.stdout, _Stream):
        sys.stdout.descriptor.check()
