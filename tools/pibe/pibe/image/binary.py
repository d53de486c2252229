# SPDX-License-Identifier: GPL-2.0
"""Read a vmlinux or a module: its code, symbols and tables, at their link-time addresses."""

import mmap
import re
import struct
from bisect import bisect_right
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from elftools.common.exceptions import ELFError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.enums import (
    ENUM_SH_TYPE_BASE,
    ENUM_ST_INFO_BIND,
    ENUM_ST_INFO_TYPE,
    ENUM_ST_VISIBILITY,
)
from elftools.elf.sections import NoteSection, Section

from pibe.support.errors import PibeError

# pyelftools takes seconds over the symbols of a vmlinux, so these two tables are read as arrays.
_SYMBOL = np.dtype(
    {
        "names": ["name", "info", "other", "section", "value", "size"],
        "formats": ["<u4", "u1", "u1", "<u2", "<u8", "<u8"],
    }
)
_RELOCATION = np.dtype([("offset", "<u8"), ("type", "<u4"), ("symbol", "<u4"), ("addend", "<i8")])
_LOCAL, _HIDDEN = ENUM_ST_INFO_BIND["STB_LOCAL"], ENUM_ST_VISIBILITY["STV_HIDDEN"]
_SECTION_TYPE_OFFSET, _SECTION_ADDRESS_OFFSET = 4, 16  # of sh_type and sh_addr in Elf64_Shdr

# A module's data is placed from here, which is far from its code and from any kernel address.
_MODULE_DATA = 1 << 30

# The plugin lists the functions that it inlined in a string of this name.
INLINED_LIST = "__pibe_inlined"


class Symbol(NamedTuple):
    name: str
    address: int
    size: int
    is_global: bool


class Reference(NamedTuple):
    """The target of a relocation.

    It is `offset` bytes from `symbol`, which another link defines. If `symbol` is empty, `offset`
    is an address in the module itself.
    """

    symbol: str
    offset: int


class Binary:
    """The ELF file of a kernel or of a module.

    A module's code is laid out from address 0, in the order that the kernel gives it in memory.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.described_by = self
        """The file with its line tables, which a debug package may keep apart from the code."""
        try:
            with path.open("rb") as file:
                self._content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                self._elf = ELFFile(file)
                self._sections = list(self._elf.iter_sections())
                self.build_id = _build_id(self._sections)
        except OSError as error:
            raise PibeError(f"{path}: {error.strerror}; name a file that you can read") from None
        except (ELFError, ValueError):
            raise self._refuse("this is not a whole ELF file") from None
        if self._elf["e_machine"] != "EM_X86_64":
            raise self._refuse("this is not for x86-64")
        self.is_module = self._elf["e_type"] == "ET_REL"
        self._addresses = self._lay_out()

    def _refuse(self, cause: str) -> PibeError:
        return PibeError(
            f"{self.path}: {cause}; use the unstripped vmlinux or .ko from the kernel's build "
            "directory or its debug package"
        )

    @property
    def has_code(self) -> bool:
        return bool(self._code) and self._index(".symtab") is not None

    @property
    def has_line_tables(self) -> bool:
        return self._index(".debug_line") is not None and self._index(".debug_info") is not None

    def check_resolvable(self) -> None:
        """Refuse a file that lacks the code, the symbols or the line tables."""
        if not self.has_code:
            raise self._refuse("it has no code or no symbols")
        if not self.described_by.has_line_tables:
            raise PibeError(
                f"{self.path}: it has no line tables; use the unstripped file of a kernel built "
                "with CONFIG_DEBUG_INFO or CONFIG_PIBE_LINE_TABLES"
            )

    def _index(self, name: str) -> int | None:
        return next((i for i, section in enumerate(self._sections) if section.name == name), None)

    def _data(self, index: int) -> memoryview:
        start = self._sections[index]["sh_offset"]
        return memoryview(self._content)[start : start + self._sections[index]["sh_size"]]

    def _lay_out(self) -> list[int]:
        if not self.is_module:
            return [section["sh_addr"] for section in self._sections]
        addresses, ends = [], {True: 0, False: _MODULE_DATA}
        for section in self._sections:
            if not section["sh_flags"] & SH_FLAGS.SHF_ALLOC:
                addresses.append(0)
                continue
            stays = _is_executable(section) and not section.name.startswith(".init")
            addresses.append(ends[stays] + -ends[stays] % max(section["sh_addralign"], 1))
            ends[stays] = addresses[-1] + section["sh_size"]
        return addresses

    def laid_out(self) -> bytes:
        """Return a module whose section headers hold its layout, for tools that read DWARF."""
        content = bytearray(self._content)
        for index, address in enumerate(self._addresses):
            header = self._elf["e_shoff"] + index * self._elf["e_shentsize"]
            struct.pack_into("<Q", content, header + _SECTION_ADDRESS_OFFSET, address)
            # llvm-symbolizer looks for no address in code that was left out of the file.
            if _is_executable(self._sections[index]):
                program = ENUM_SH_TYPE_BASE["SHT_PROGBITS"]
                struct.pack_into("<I", content, header + _SECTION_TYPE_OFFSET, program)
        return bytes(content)

    @cached_property
    def _code(self) -> dict[int, range]:
        return {i: self._extent(i) for i, section in enumerate(self._sections) if _is_code(section)}

    @property
    def code_sections(self) -> list[range]:
        return list(self._code.values())

    def _extent(self, index: int) -> range:
        start = self._addresses[index]
        return range(start, start + self._sections[index]["sh_size"])

    def section(self, name: str) -> range:
        index = self._index(name)
        return range(0) if index is None else self._extent(index)

    def content_of(self, section: str) -> bytes:
        index = self._index(section)
        return b"" if index is None else bytes(self._data(index))

    @cached_property
    def text(self) -> range:
        """The addresses from the first byte of code to the last, without a module's init code."""
        code = [e for e in self._code.values() if not self.is_module or e.start < _MODULE_DATA]
        return range(
            min((e.start for e in code), default=0), max((e.stop for e in code), default=0)
        )

    def read(self, address: int, size: int) -> bytes:
        """Return `size` bytes from `address`: fewer at the end of a section, and none outside."""
        for index, extent in self._loaded:
            if extent.start <= address < extent.stop:
                return bytes(self._data(index)[address - extent.start :][:size])
        return b""

    def holds(self, address: int) -> bool:
        return any(extent.start <= address < extent.stop for _, extent in self._loaded)

    @cached_property
    def _loaded(self) -> list[tuple[int, range]]:
        return [
            (index, self._extent(index))
            for index, section in enumerate(self._sections)
            if section["sh_flags"] & SH_FLAGS.SHF_ALLOC and section["sh_type"] != "SHT_NOBITS"
        ]

    @cached_property
    def _symbol_table(self) -> list[tuple[Symbol, int, int]]:
        """Each symbol with its type and its section."""
        index = self._index(".symtab")
        if index is None:
            raise self._refuse("it has no symbols")
        strings = str(self._data(self._sections[index]["sh_link"]), "latin-1")
        table = []
        for name, info, visibility, section, value, size in np.frombuffer(
            self._data(index), _SYMBOL
        ).tolist():
            if self.is_module and section < len(self._addresses):
                value += self._addresses[section]
            # An LTO kernel's global symbols are hidden, and the last link makes such symbols local.
            is_global = info >> 4 != _LOCAL or visibility == _HIDDEN
            symbol = Symbol(strings[name : strings.index("\0", name)], value, size, is_global)
            table.append((symbol, info & 0xF, section))
        return table

    @cached_property
    def symbols(self) -> dict[str, list[Symbol]]:
        """The defined symbols of each name, by address."""
        named = defaultdict(list)
        for symbol, _, section in self._symbol_table:
            if section:
                named[symbol.name].append(symbol)
        return {name: sorted(symbols) for name, symbols in named.items()}

    def address_of(self, name: str) -> int | None:
        extent = self.extent_of(name)
        return None if extent is None else extent.start

    def extent_of(self, name: str) -> range | None:
        """Return the addresses of the global symbol of that name, or else of the first local."""
        if name not in self.symbols:
            return None
        symbol = max(self.symbols[name], key=lambda each: each.is_global)
        return range(symbol.address, symbol.address + symbol.size)

    def code_named(self, name: str) -> list[int]:
        """Return the addresses of the symbols of that name that are in code, in order."""
        return [
            symbol.address
            for symbol in self.symbols.get(name, ())
            if any(symbol.address in extent for extent in self._code.values())
        ]

    def between(self, first: str, end: str) -> range:
        """Return the addresses between two symbols, or none unless both are defined."""
        start, stop = self.address_of(first), self.address_of(end)
        return range(0) if start is None or stop is None else range(start, stop)

    def mentions(self, name: str) -> bool:
        return name in self.symbols or name in self._undefined

    @property
    def is_optimised(self) -> bool:
        """Did PIBE inline calls in this link, and mark them in the debug information?"""
        return INLINED_LIST in self.symbols

    @cached_property
    def _undefined(self) -> set[str]:
        return {symbol.name for symbol, _, section in self._symbol_table if not section}

    @cached_property
    def functions(self) -> list[Symbol]:
        """The symbols of code that have a size, sorted by address.

        Where several share an address, this has the one that C code is likeliest to call.
        """
        best: dict[int, Symbol] = {}
        for symbol, kind, section in self._symbol_table:
            if symbol.size and section in self._code and kind != ENUM_ST_INFO_TYPE["STT_OBJECT"]:
                rival = best.setdefault(symbol.address, symbol)
                if rival is not symbol:
                    best[symbol.address] = min(symbol, rival, key=_obscurity)
        return [best[address] for address in sorted(best)]

    @cached_property
    def _starts(self) -> list[int]:
        return [function.address for function in self.functions]

    def function_at(self, address: int) -> Symbol | None:
        index = bisect_right(self._starts, address) - 1
        if index < 0 or address >= self._starts[index] + self.functions[index].size:
            return None
        return self.functions[index]

    @cached_property
    def relocations(self) -> dict[int, Reference]:
        """What the module loader will write at each address. A vmlinux needs none."""
        found = {}
        for index, section in enumerate(self._sections if self.is_module else ()):
            patched = section["sh_info"]
            if section["sh_type"] != "SHT_RELA" or patched not in dict(self._loaded):
                continue
            rows = np.frombuffer(self._data(index), _RELOCATION)
            # objtool leaves one of type 0, R_X86_64_NONE, where it has replaced a call with a NOP.
            for offset, _, number, addend in rows[rows["type"] != 0].tolist():
                symbol, _, defined = self._symbol_table[number]
                found[self._addresses[patched] + offset] = (
                    Reference("", symbol.address + addend)
                    if defined
                    else Reference(symbol.name, addend)
                )
        return found

    @cached_property
    def release(self) -> str | None:
        """What `uname -r` prints on this vmlinux."""
        banner = self.read(self.address_of("linux_banner") or 0, 128)
        found = re.match(rb"Linux version ([!-~]+) ", banner)
        return found[1].decode() if found else None


def _is_executable(section: Section) -> bool:
    return bool(section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR)


def _is_code(section: Section) -> bool:
    return _is_executable(section) and section["sh_type"] != "SHT_NOBITS"


def _obscurity(symbol: Symbol) -> tuple[bool, int, str]:
    return not symbol.is_global, len(symbol.name), symbol.name


def _build_id(sections: list[Section]) -> str | None:
    for section in sections:
        if isinstance(section, NoteSection):
            for note in section.iter_notes():
                if note["n_type"] == "NT_GNU_BUILD_ID" and note["n_name"] == "GNU":
                    return str(note["n_desc"])
    return None
