# SPDX-License-Identifier: GPL-2.0
"""The formats that commands write, and which file names go with each."""

from pathlib import PurePath
from typing import NamedTuple

from pibe.support.errors import PibeError

_GZIP = ".gz"
_OTHER_PACKING = (".xz", ".zst", ".zstd", ".bz2", ".lz4", ".lzma", ".lz", ".zip", ".tgz", ".tar")


class Format(NamedTuple):
    title: str
    suffixes: tuple[str, ...]
    """The suffixes that only this format uses."""
    reads_gzip: bool
    """Whether the programs that use this format can read it in gzip."""


PROFILE = Format("PIBE's own format", (), reads_gzip=True)
FOLDED = Format("folded stacks", (".folded", ".collapsed"), reads_gzip=True)
PPROF = Format("pprof's format", (".pprof", ".pb"), reads_gzip=True)
LLVM = Format("LLVM's sample profile", (".afdo",), reads_gzip=False)
PAGE = Format("an HTML page", (), reads_gzip=False)
PROGRAM = Format("a program", (), reads_gzip=False)

# By the names that `pibe convert --to` takes.
CONVERSIONS = {"folded": FOLDED, "pprof": PPROF, "llvm": LLVM}


def wants_gzip(name: str) -> bool:
    return name.lower().endswith(_GZIP)


def named_by(name: str) -> Format | None:
    return next((each for each in CONVERSIONS.values() if _suffix(name) in each.suffixes), None)


def check_name(name: str, written: Format) -> None:
    """Refuse a name under which the file's reader would not get what it expects."""
    suffix, named = _suffix(name), named_by(name)
    if suffix in _OTHER_PACKING:
        cause = f"pibe does not pack files as {suffix}; leave that suffix out"
    elif named and named != written:
        cause = (
            f"{suffix} stands for {named.title}, and this would be {written.title}; "
            "choose another name, and see 'pibe convert'"
        )
    elif wants_gzip(name) and not written.reads_gzip:
        cause = f"{written.title} cannot be used in gzip; leave out the {_GZIP}"
    else:
        return
    raise PibeError(f"cannot write {name}: {cause}")


def _suffix(name: str) -> str:
    return PurePath(name.lower().removesuffix(_GZIP)).suffix
