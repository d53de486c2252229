# SPDX-License-Identifier: GPL-2.0
"""A copy of the running kernel's code, from /proc/kcore and /proc/kallsyms."""

import os
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import BinaryIO

from elftools.elf.elffile import ELFFile

from pibe.support.errors import PibeError
from pibe.support.paths import KALLSYMS
from pibe.verify.generated import Reader, read_code
from pibe.verify.probes import SLOT_PAGE, remove_probes
from pibe.verify.text import PAGE_BYTES, Text

_KCORE = Path("/proc/kcore")
_MODULES = Path("/proc/modules")
# A module keeps this section among its text, but only copies of it ever run.
_REPLACEMENTS = ".altinstr_replacement"
# In kallsyms, these stand in the place of a module for the code that the kernel generates.
_GENERATORS, _KPROBES = ("[bpf]", "[__builtin__ftrace]"), "[__builtin__kprobes]"
# No BPF program that the verifier accepts is nearly as long.
_MAX_GENERATED_BYTES = 64 << 20
_INSTEAD = "or else take the kernel's word with --status-only"


class LiveText(Text):
    def __init__(self, probes: Iterable[int] = ()) -> None:
        """`probes` are the addresses of the kprobes."""
        self.addresses: dict[str, int] = {}
        """The address of each name in vmlinux. A global symbol hides the local ones."""
        self._names: defaultdict[int, list[str]] = defaultdict(list)
        self.generated: set[int] = set()
        """The starts of the BPF programs and the trampolines."""
        self._slot_pages: list[int] = []
        try:
            modules = self._read_symbols()
            self.starts = sorted(self._names)
            """The addresses of all symbols, in order."""
            with _KCORE.open("rb", buffering=0) as kcore:
                read = _reader(kcore)
                super().__init__(_read_regions(read, self._vmlinux_text(), modules))
                for start in self.generated:
                    limit = self._next_start(start) or start + _MAX_GENERATED_BYTES
                    self.add(start, read_code(read, start, limit))
                remove_probes(self, probes, self._slot_pages, read)
        except OSError as error:
            raise PibeError(
                f"cannot read {error.filename or _KCORE}: {error.strerror}; "
                f"that needs root, CONFIG_PROC_KCORE and CONFIG_KALLSYMS, {_INSTEAD}"
            ) from None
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
                continue
            if owner[0] in loaded:
                modules[owner[0]].append(address)
            elif owner[0] in _GENERATORS:
                self.generated.add(address)
            elif owner[0] != _KPROBES:
                continue
            elif name == SLOT_PAGE:
                self._slot_pages.append(address)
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
            return _reader(kcore)(address, size)

    def extent_of(self, name: str) -> range | None:
        """Return the addresses from a symbol of vmlinux to the next symbol."""
        if (start := self.addresses.get(name)) is None:
            return None
        return range(start, self._next_start(start) or start)

    def _next_start(self, address: int) -> int | None:
        index = bisect_right(self.starts, address)
        return self.starts[index] if index < len(self.starts) else None

    def start_of(self, address: int) -> int:
        return self.starts[max(bisect_right(self.starts, address) - 1, 0)]

    def names_at(self, address: int) -> list[str]:
        """Return the names of the last symbol at or before `address`; a module's say whose."""
        return self._names[self.start_of(address)]

    def place(self, address: int) -> str:
        name, _, module = self.names_at(address)[-1].partition(" ")
        return f"{name}+{address - self.start_of(address):#x} {module}".rstrip()


def _reader(kcore: BinaryIO) -> Reader:
    segments = list(ELFFile(kcore).iter_segments("PT_LOAD"))

    def read(start: int, size: int) -> bytes:
        for segment in segments:
            if 0 <= (offset := start - segment["p_vaddr"]) < segment["p_filesz"]:
                content = os.pread(kcore.fileno(), size, segment["p_offset"] + offset)
                if len(content) == size:
                    return content
        raise PibeError(f"{_KCORE} lacks some of the text; try again, {_INSTEAD}")

    return read


def _read_regions(read: Reader, vmlinux: range, modules: list[list[int]]) -> dict[int, bytes]:
    regions = {vmlinux.start: read(vmlinux.start, len(vmlinux))}
    for symbols in modules:
        # Nothing tells the size of a module's text, but the guard page after it reads as zeroes.
        pages = count(max(symbols) & -PAGE_BYTES, PAGE_BYTES)
        end = next(page for page in pages if not any(read(page, PAGE_BYTES)))
        regions[min(symbols)] = read(min(symbols), max(end - min(symbols), 0))
    return regions
