# SPDX-License-Identifier: GPL-2.0
"""Control the running kernel's edge counters and its LBR sampler, through debugfs."""

import argparse
import errno
import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pibe.support.errors import PibeError

DEBUGFS = Path("/sys/kernel/debug")


class Unavailable(PibeError):
    """This machine lacks one source of profiles, and may have another."""


def add_debugfs_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--debugfs",
        metavar="DIR",
        type=Path,
        default=DEBUGFS,
        help="where debugfs is mounted (default: %(default)s)",
    )


class Profiler:
    """One of the kernel's two profilers."""

    _switch: str
    _results: str
    _missing: str

    def __init__(self, debugfs: Path) -> None:
        self._debugfs = debugfs
        self._directory = debugfs / "pibe"

    def read(self, name: str) -> bytes:
        with self._explained(name) as path:
            return path.read_bytes()

    def _write(self, name: str, value: int) -> None:
        with self._explained(name) as path:
            path.write_bytes(b"%d\n" % value)

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Keep other recordings out, and afterwards leave the profiler on or off as it was."""
        with self._explained(self._switch) as path:
            switch = path.open("rb")
        with switch, self._locked():
            was_on = switch.read().strip() == b"1"
            try:
                yield
            finally:
                self._write(self._switch, was_on)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Take the lock that both profilers share, since a reset clears both."""
        directory = os.open(self._directory, os.O_RDONLY)
        try:
            try:
                fcntl.flock(directory, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise PibeError(
                    "another 'pibe record' is using the profiler; wait until it has finished"
                ) from None
            yield
        finally:
            os.close(directory)

    def restart(self) -> None:
        self._write(self._switch, False)
        self._write("reset", True)
        self._write(self._switch, True)

    def stop(self) -> bytes:
        """Stop the profiler, and return what it has counted."""
        self._write(self._switch, False)
        return self.read(self._results)

    @contextmanager
    def _explained(self, name: str) -> Iterator[Path]:
        path = self._directory / name
        try:
            yield path
        except OSError as error:
            if isinstance(error, PermissionError) and os.geteuid() != 0:
                cause = "only root may profile the kernel; run this as root, with sudo for example"
                raise PibeError(f"{path}: {cause}") from None
            if lack := self._why_unavailable(error):
                raise Unavailable(f"{path}: {lack}") from None
            raise PibeError(f"{path}: {error.strerror}; the kernel's log may say more") from None

    def _why_unavailable(self, error: OSError) -> str | None:
        if error.errno == errno.EPERM:
            return (
                "refused, as the kernel is in lockdown or this process lacks CAP_SYS_ADMIN; "
                "boot without lockdown (Secure Boot may turn it on), and run outside any container"
            )
        if error.errno != errno.ENOENT:
            return None
        if self._debugfs.is_dir() and any(self._debugfs.iterdir()):
            return self._missing
        return f"debugfs is not mounted; run 'mount -t debugfs none {self._debugfs}'"


class Counters(Profiler):
    _switch, _results = "enable", "edges"
    _missing = (
        "this kernel has no counters; "
        "boot one built with CONFIG_PIBE_PROFILE=y and CONFIG_PIBE_PROFILE_COUNTERS=y"
    )

    @property
    def edges_path(self) -> Path:
        return self._directory / self._results

    def read_edges(self) -> bytes:
        return self.read(self._results)


class Sampler(Profiler):
    _switch, _results = "sample", "samples"
    _missing = "this kernel has no sampler; boot one built with CONFIG_PIBE_PROFILE_SAMPLER=y"

    def probe(self) -> None:
        """Start the sampler, which is the only way to learn whether the CPU has branch records.

        Call this inside borrowed(), which restores the sampler's state.
        """
        self._write(self._switch, True)

    @contextmanager
    def setting(self, name: str, value: int | None) -> Iterator[int]:
        """Set a parameter inside the block, if `value` is given, and yield the value in force."""
        before = int(self.read(name))
        self._write(name, value or before)
        try:
            yield value or before
        finally:
            self._write(name, before)

    def _why_unavailable(self, error: OSError) -> str | None:
        if error.errno not in (errno.EOPNOTSUPP, errno.EBUSY, errno.EACCES):
            return super()._why_unavailable(error)
        said = re.search(r"^sampler-error: (.*)", self.read("status").decode(), re.MULTILINE)
        return said[1] if said else error.strerror
