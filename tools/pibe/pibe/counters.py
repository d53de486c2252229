# SPDX-License-Identifier: GPL-2.0
"""The running kernel's edge counters, through debugfs."""

import argparse
import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pibe.errors import PibeError


def add_debugfs_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--debugfs",
        metavar="DIR",
        type=Path,
        default=Path("/sys/kernel/debug"),
        help="where debugfs is mounted (default: %(default)s)",
    )


class Counters:
    def __init__(self, debugfs: Path) -> None:
        self._debugfs = debugfs
        self._directory = debugfs / "pibe"
        self.edges_path = self._directory / "edges"

    def read_edges(self) -> bytes:
        with self._explained(self.edges_path) as path:
            return path.read_bytes()

    def reset(self) -> None:
        with self._explained(self._directory / "reset") as path:
            path.write_bytes(b"1\n")

    def set_counting(self, counting: bool) -> None:
        with self._explained(self._directory / "enable") as path:
            path.write_bytes(b"1\n" if counting else b"0\n")

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Keep other recordings out, and afterwards leave counting on or off as it was."""
        with self._explained(self._directory / "enable") as path:
            enable = path.open("rb")
        with enable:
            try:
                fcntl.flock(enable, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise PibeError(
                    "another 'pibe record' is using the counters; wait until it has finished"
                ) from None
            was_counting = enable.read().strip() == b"1"
            try:
                yield
            finally:
                self.set_counting(was_counting)

    @contextmanager
    def _explained(self, path: Path) -> Iterator[Path]:
        try:
            yield path
        except OSError as error:
            raise PibeError(f"{path}: {self._explain(error)}") from None

    def _explain(self, error: OSError) -> str:
        if isinstance(error, PermissionError) and os.geteuid() != 0:
            return "only root may use the counters; run this as root, with sudo for example"
        if error.errno == errno.EPERM:
            return (
                "refused, as the kernel is in lockdown or this process lacks CAP_SYS_ADMIN; "
                "boot without lockdown (Secure Boot may turn it on), and run outside any container"
            )
        if error.errno == errno.ENOENT:
            if self._debugfs.is_dir() and any(self._debugfs.iterdir()):
                return "this kernel has no counters; boot one built with CONFIG_PIBE_PROFILE=y"
            return f"debugfs is not mounted; run 'mount -t debugfs none {self._debugfs}'"
        return f"{error.strerror}; the kernel's log may say more"
