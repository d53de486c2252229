# SPDX-License-Identifier: GPL-2.0
"""What the benchmarks need to know from a vmlinux."""

import json
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from pibe.image import switch_plan, thunk_list
from pibe.image.binary import Binary
from pibe.support.errors import PibeError
from pibe.support.programs import require, run

# SRSO and page table isolation align parts of .text to 2 MiB. No function holds such a run.
_PADDING = re.compile(rb"\xcc{256,}|\x90{256,}|\x00{256,}")


class Image:
    def __init__(self, vmlinux: Path) -> None:
        self._path = vmlinux

    @cached_property
    def _binary(self) -> Binary:
        return Binary(self._path)

    def extent(self, symbol: str) -> range:
        extent = self._binary.extent_of(symbol)
        if extent is None:
            raise PibeError(f"{self._path} has no symbol {symbol}; name another kernel")
        return extent

    def _between(self, first: str, end: str) -> list[range]:
        return [self._binary.between(first, end)] if end in self._binary.symbols else []

    @property
    def thunks(self) -> list[range]:
        """Where the thunks are. A kernel that is not hardened is counted without any."""
        thunks = self._between(*thunk_list.text_bounds())
        outliers = map(self._binary.extent_of, thunk_list.outliers())
        return thunks + [each for each in outliers if each is not None] if thunks else []

    @property
    def switches(self) -> list[range]:
        return self._between(*switch_plan.STUB_BOUNDS)

    def text_bytes(self) -> int:
        """Return the size of all code, with the switch stubs and their table."""
        # The room for the stubs looks like padding until the kernel fills it at boot.
        total = sum(map(len, self.switches)) + len(self._binary.section(switch_plan.SECTION))
        for section in self._binary.code_sections:
            code = self._binary.read(section.start, len(section))
            total += len(_PADDING.sub(b"", self._without_stubs(code, section.start)))
        return total

    def _without_stubs(self, code: bytes, address: int) -> bytes:
        for stubs in self.switches:
            if address <= stubs.start < address + len(code):
                code = code[: stubs.start - address] + code[stubs.stop - address :]
        return code

    def describe(self, addresses: Sequence[int]) -> list[tuple[str, str]]:
        """Return SYMBOL+OFFSET for each address, and FILE:LINE from the innermost frame."""
        symbolizer = [require("llvm-symbolizer", "llvm-22"), "--output-style=JSON", "--basenames"]
        answers = run(
            [*symbolizer, f"--obj={self._path}"],
            stdin="".join(f"{address:#x}\n" for address in addresses),
        )
        return [
            _describe(address, json.loads(answer)["Symbol"])
            for address, answer in zip(addresses, answers.splitlines(), strict=True)
        ]


def _describe(address: int, frames: list[dict[str, str]]) -> tuple[str, str]:
    inner, outer = frames[0], frames[-1]
    source = f"{inner['FileName']}:{inner['Line']}" if inner["Line"] else ""
    if not outer["StartAddress"]:
        return f"{address:#x}", source
    return f"{outer['FunctionName']}+{address - int(outer['StartAddress'], 16):#x}", source
