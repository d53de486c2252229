# SPDX-License-Identifier: GPL-2.0
"""The code of a vmlinux or a module, with an address for everything that it branches to."""

from functools import cached_property

from pibe.image import thunk_list
from pibe.image.binary import Binary
from pibe.image.exemptions import exemptions
from pibe.image.switch_plan import STUB_BOUNDS
from pibe.support.errors import PibeError
from pibe.verify.text import DISPLACEMENT_BYTES, Text, displacement
from pibe.verify.thunks import Layout

# A module's imports are put within its reach, but beyond its code and data.
_IMPORTS = 3 << 29
_IMPORT_BYTES = 1 << 16
_ANY_OTHER = ""


class Image:
    def __init__(self, binary: Binary) -> None:
        self.binary = binary
        self.layout = Layout(self.extent_of)
        self.text = Text({each.start: self._code_in(each) for each in binary.code_sections if each})

    def extent_of(self, name: str) -> range | None:
        """Return the addresses of a symbol of vmlinux, even if a module has one of that name."""
        return self._imports.get(name) if self.binary.is_module else self.binary.extent_of(name)

    @cached_property
    def _imports(self) -> dict[str, range]:
        first, end = thunk_list.text_bounds()
        thunks = (entry.symbol for entry in thunk_list.entries())
        tables = (each.symbol for each in exemptions() if each.is_pointer)
        names = [first, *thunks, *thunk_list.outliers(), end, *STUB_BOUNDS, *tables, _ANY_OTHER]
        starts = range(_IMPORTS, 2**31, _IMPORT_BYTES)
        return {
            name: range(start, start + _IMPORT_BYTES)
            for name, start in zip(dict.fromkeys(names), starts, strict=False)
        }

    def _code_in(self, section: range) -> bytes:
        code = bytearray(self.binary.read(section.start, section.stop - section.start))
        if len(code) != section.stop - section.start:
            raise PibeError("its code is cut off; copy or build it again")
        # Only branches matter, so every relocation may be taken for a relative one.
        for field, (symbol, offset) in self.binary.relocations.items():
            if field in section and field + DISPLACEMENT_BYTES <= section.stop:
                start = field - section.start
                target = self._address_of_import(symbol) + offset if symbol else offset
                code[start : start + DISPLACEMENT_BYTES] = displacement(field, target)
        return bytes(code)

    def _address_of_import(self, name: str) -> int:
        extent = self._imports.get(name, self._imports[_ANY_OTHER])
        return self.layout.addresses.get(name, extent.start)

    def place(self, address: int) -> str:
        function = self.binary.function_at(address)
        return f"{function.name}+{address - function.address:#x}" if function else f"{address:#x}"

    def name_of_target(self, address: int) -> str:
        """Name a place among the thunks or the stubs by the last entry or symbol before it."""
        function = self.binary.function_at(address)
        named = [(function.address, function.name)] if function else []
        named += ((start, name) for name, start in self.layout.addresses.items())
        named += ((stubs.start, STUB_BOUNDS[0]) for stubs in self.layout.stubs.ranges)
        start, name = max((each for each in named if each[0] <= address), default=(0, "0"))
        return f"{name}+{address - start:#x}" if address != start else name
