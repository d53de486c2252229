# SPDX-License-Identifier: GPL-2.0
"""Run the command that is being profiled, and survive its signals so as to save the recording."""

import os
import shutil
import signal
from collections.abc import Sequence
from typing import Self

from pibe.support.errors import PibeError

_STOP_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_SI_KERNEL = 0x80
_RECHECK_SECONDS = 1
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


class Workload:
    """Inside the `with` block, signals that would end this process go to the command."""

    def __init__(self, command: Sequence[str], *, stdout: int) -> None:
        program = shutil.which(command[0])
        if program is None:
            raise PibeError(f"{command[0]}: not found or not executable; check the command")
        self._program = program
        self._command = command
        self._stdout = stdout
        # What nohup or a shell has set to be ignored stays ignored.
        self._awaited = {signal.SIGCHLD} | {
            number for number in _STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN
        }

    def __enter__(self) -> Self:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._old_mask = signal.pthread_sigmask(signal.SIG_BLOCK, self._awaited)
        return self

    def __exit__(self, *_: object) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._old_mask)

    def run(self) -> int:
        """Return the status as a shell would: 128 + N after signal N, to the command or to us."""
        pid = self._spawn()
        interruption = 0
        while True:
            # A thread that was there before we blocked SIGCHLD may swallow it.
            received = signal.sigtimedwait(self._awaited, _RECHECK_SECONDS)
            if received and received.si_signo != signal.SIGCHLD:
                interruption = received.si_signo
                # The terminal sends Ctrl-C and Ctrl-\ to the command as well.
                if received.si_code != _SI_KERNEL or interruption == signal.SIGHUP:
                    os.kill(pid, interruption)
                continue
            ended, wait_status = os.waitpid(pid, os.WNOHANG)
            if ended:
                status = -interruption or os.waitstatus_to_exitcode(wait_status)
                return 128 - status if status < 0 else status

    def _spawn(self) -> int:
        try:
            return os.posix_spawn(
                self._program,
                list(self._command),
                os.environ,
                file_actions=[(os.POSIX_SPAWN_DUP2, self._stdout, 1)],
                setsigmask=self._old_mask,
                setsigdef=_IGNORED_BY_PYTHON,
            )
        except OSError as error:
            raise PibeError(
                f"cannot run {self._program}: {error.strerror}; a script needs a valid #! line"
            ) from None
