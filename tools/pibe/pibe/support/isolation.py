# SPDX-License-Identifier: GPL-2.0
"""Run a command in a child process, so that only the command can choose its exit status.

A C library may end the process by itself. OpenBLAS, which numpy loads, calls exit(1) when
memory runs out, and no Python code gets to see that.
"""

import os
import signal
from collections.abc import Callable

from pibe.support.errors import PibeError
from pibe.support.programs import describe_end


def isolated(command: Callable[[], int]) -> int:
    """Return what `command` returns or gives to sys.exit(). It flushes its own output."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    reader, writer = os.pipe()
    child = os.fork()
    if not child:
        try:
            # A terminal signals the parent too, whose SIGTERM would cut into the clean-up.
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
            os.write(writer, bytes([_status_of(command)]))
        finally:
            os._exit(0)
    os.close(writer)
    try:
        status = os.read(reader, 1)
    except BaseException:
        os.kill(child, signal.SIGTERM)
        raise
    finally:
        os.close(reader)
        _, ending = os.waitpid(child, 0)
    if not status:
        ended = describe_end(os.waitstatus_to_exitcode(ending))
        raise PibeError(f"there is no result: the check {ended}; see that it has enough memory")
    return status[0]


def _status_of(command: Callable[[], int]) -> int:
    try:
        return command()
    except SystemExit as request:
        return int(request.code or 0)
