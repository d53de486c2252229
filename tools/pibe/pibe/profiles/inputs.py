# SPDX-License-Identifier: GPL-2.0
"""Read a command's profile from a file or from standard input, plain or in gzip."""

import sys
from collections.abc import Iterable
from pathlib import Path

from pibe.support.errors import PibeError
from pibe_kbuild.profile import Profile, parse_profile
from pibe_kbuild.profile_file import read_file, read_stream

STDIN = "-"
HELP = "a profile, plain or in gzip; - is standard input"


def read_input(name: str) -> Profile:
    return parse_profile(read_bytes(name), display_name(name))


def read_bytes(name: str) -> bytes:
    if name != STDIN:
        return read_file(Path(name))
    if sys.stdin is None or sys.stdin.isatty():
        raise PibeError("nothing is piped to standard input; name a file, or pipe one in")
    return read_stream(sys.stdin.buffer)


def display_name(name: str) -> str:
    return "<stdin>" if name == STDIN else name


def check_stdin_once(names: Iterable[str]) -> None:
    if sum(name == STDIN for name in names) > 1:
        raise PibeError("standard input can be read only once; give - for one file at most")
