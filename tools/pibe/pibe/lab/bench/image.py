# SPDX-License-Identifier: GPL-2.0
"""What the benchmarks need to know from a vmlinux."""

import json
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from pibe.image import thunk_list
from pibe.support.programs import require, run

_SWITCH_TABLE = ".pibe_switches"

# SRSO and page table isolation align parts of .text to 2 MiB. No function holds such a run.
_PADDING = re.compile(rb"\xcc{256,}|\x90{256,}|\x00{256,}")


class Image:
    def __init__(self, vmlinux: Path) -> None:
        self._path = vmlinux

    @cached_property
    def _symbols(self) -> dict[str, range]:
        nm = [require("llvm-nm", "llvm-22"), "--defined-only", "--format=posix", str(self._path)]
        rows = (line.rsplit(" ", 3) for line in run(nm).splitlines())
        return {
            name: range(int(address, 16), int(address, 16) + int(size, 16))
            for name, _, address, size in rows
        }

    def extent(self, symbol: str) -> range:
        return self._symbols[symbol]

    def _between(self, first: str, end: str) -> list[range]:
        if end not in self._symbols:
            return []
        return [range(self._symbols[first].start, self._symbols[end].start)]

    @property
    def thunks(self) -> list[range]:
        """Where the thunks are. A kernel that is not hardened is counted without any."""
        thunks = self._between(*thunk_list.text_bounds())
        outliers = [self._symbols[name] for name in thunk_list.outliers() if name in self._symbols]
        return thunks + outliers if thunks else []

    @property
    def switches(self) -> list[range]:
        return self._between("__pibe_switches_start", "__pibe_switches_end")

    def text_bytes(self) -> int:
        """Return the size of all code, with the switch stubs and their table."""
        # The room for the stubs looks like padding until the kernel fills it at boot.
        total = sum(stubs.stop - stubs.start for stubs in self.switches)
        with self._path.open("rb") as file:
            for section in ELFFile(file).iter_sections():
                if section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR:
                    code = self._without_stubs(section.data(), section["sh_addr"])
                    total += len(_PADDING.sub(b"", code))
                elif section.name == _SWITCH_TABLE:
                    total += section["sh_size"]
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
