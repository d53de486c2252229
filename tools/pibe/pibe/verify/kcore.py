# SPDX-License-Identifier: GPL-2.0
"""A copy of the running kernel's text and its modules', from /proc/kcore and /proc/kallsyms."""

import os
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import BinaryIO

from elftools.elf.elffile import ELFFile

from pibe.support.errors import PibeError
from pibe.support.paths import KALLSYMS
from pibe.verify.text import Text

_KCORE = Path("/proc/kcore")
_MODULES = Path("/proc/modules")
# A module keeps this section among its text, but only copies of it ever run.
_REPLACEMENTS = ".altinstr_replacement"
_PAGE_BYTES = 4096
_INSTEAD = "or else take the kernel's word with --status-only"


class LiveText(Text):
    def __init__(self) -> None:
        self.addresses: dict[str, int] = {}
        """The address of each name in vmlinux. A global symbol hides the local ones."""
        self._names: defaultdict[int, list[str]] = defaultdict(list)
        try:
            modules = self._read_symbols()
            with _KCORE.open("rb", buffering=0) as kcore:
                super().__init__(_read_regions(kcore, self._vmlinux_text(), modules))
        except OSError as error:
            raise PibeError(
                f"cannot read {error.filename or _KCORE}: {error.strerror}; "
                f"that needs root, CONFIG_PROC_KCORE and CONFIG_KALLSYMS, {_INSTEAD}"
            ) from None
        self.starts = sorted(self._names)
        """The addresses of all symbols, in order."""
        self.module_count = len(modules)

    def _read_symbols(self) -> list[list[int]]:
        """Return the addresses of each module's symbols."""
        lines = _MODULES.read_text().splitlines() if _MODULES.exists() else []
        loaded = {f"[{line.split()[0]}]" for line in lines}
        modules = defaultdict(list)
        for line in KALLSYMS.read_text().splitlines():
            number, kind, name, *owner = line.split()
            if kind not in "tTwW":
                continue
            address = int(number, 16)
            if not owner:
                if kind.isupper() or name not in self.addresses:
                    self.addresses[name] = address
                self._names[address].append(name)
            elif owner[0] in loaded:
                modules[owner[0]].append(address)
                self._names[address].append(f"{name} {owner[0]}")
        for module in modules:
            section = Path("/sys/module", module.strip("[]"), "sections", _REPLACEMENTS)
            if section.exists():
                self._names[int(section.read_text(), 16)].append(_REPLACEMENTS)
        return list(modules.values())

    def _vmlinux_text(self) -> range:
        if not self.addresses.get("_stext"):
            raise PibeError(
                f"{KALLSYMS} hides its addresses; set kernel.kptr_restrict below 2, {_INSTEAD}"
            )
        return range(self.addresses["_stext"], self.addresses["_etext"])

    def is_template(self, address: int) -> bool:
        """Is the address among a module's replacement instructions, of which only copies run?"""
        return self.names_at(address) == [_REPLACEMENTS]

    def read_data(self, address: int, size: int) -> bytes:
        """Read from the kernel itself, since the copy has only text."""
        with _KCORE.open("rb", buffering=0) as kcore:
            return _reader(kcore)(address, address + size)

    def extent_of(self, name: str) -> range | None:
        """Return the addresses from a symbol of vmlinux to the next symbol."""
        if (start := self.addresses.get(name)) is None:
            return None
        index = bisect_right(self.starts, start)
        return range(start, self.starts[index] if index < len(self.starts) else start)

    def start_of(self, address: int) -> int:
        return self.starts[max(bisect_right(self.starts, address) - 1, 0)]

    def names_at(self, address: int) -> list[str]:
        """Return the names of the last symbol at or before `address`; a module's say whose."""
        return self._names[self.start_of(address)]

    def place(self, address: int) -> str:
        name, _, module = self.names_at(address)[-1].partition(" ")
        return f"{name}+{address - self.start_of(address):#x} {module}".rstrip()


def _reader(kcore: BinaryIO) -> Callable[[int, int], bytes]:
    segments = list(ELFFile(kcore).iter_segments("PT_LOAD"))

    def read(start: int, stop: int) -> bytes:
        for segment in segments:
            if 0 <= (offset := start - segment["p_vaddr"]) < segment["p_filesz"]:
                content = os.pread(kcore.fileno(), stop - start, segment["p_offset"] + offset)
                if len(content) == stop - start:
                    return content
        raise PibeError(f"{_KCORE} lacks some of the text; try again, {_INSTEAD}")

    return read


def _read_regions(kcore: BinaryIO, vmlinux: range, modules: list[list[int]]) -> dict[int, bytes]:
    read = _reader(kcore)
    regions = {vmlinux.start: read(vmlinux.start, vmlinux.stop)}
    for symbols in modules:
        # Nothing tells the size of a module's text, but the guard page after it reads as zeroes.
        pages = count(max(symbols) & -_PAGE_BYTES, _PAGE_BYTES)
        end = next(page for page in pages if not any(read(page, page + _PAGE_BYTES)))
        regions[min(symbols)] = read(min(symbols), max(end, min(symbols)))
    return regions
