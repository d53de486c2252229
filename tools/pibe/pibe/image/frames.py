# SPDX-License-Identifier: GPL-2.0
"""Find the chain of inlined functions at an address, with llvm-symbolizer.

Functions and places are named as the LLVM plugin names them, so that it can match them again.
"""

import posixpath
import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import IntFlag
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from pibe.image.binary import Binary
from pibe.image.space import AddressSpace
from pibe.support.errors import PibeError
from pibe.support.programs import describe_end, require

# A function that every kernel has, and its file, which gives away the root of the source tree.
_LANDMARK, _LANDMARK_FILE = "start_kernel", "init/main.c"

# One frame of C in the output of --verbose. Assembly has no start line.
_FRAME = re.compile(
    r"(.+)\n  Filename: (?P<file>.*)\n"
    r"  Function start filename: (.*)\n  Function start line: (\d+)\n(?:  Function start .*\n)?"
    r"  Line: (\d+)\n  Column: \d+(?:\n  Discriminator: (\d+))?(?:\n  .*)*\n?"
)
# A slow path is foo.slow in the debug information. Its symbol is that, or foo.part.slow.
SLOW_PATH_SUFFIX = re.compile(r"(?:\.part)?\.slow[.0-9]*$")
_NOT_IN_A_NAME = re.compile(r'[\x00-\x20\x7f":>]')
# Bounds the symbolizer's output that is in memory at once.
_BATCH = 40_000
_RECENT_CHAINS = 4096


class Mark(IntFlag):
    """What PIBE did to a call. Matches scripts/pibe/plugin/Output/DebugMarks.h."""

    NONE = 0
    INLINED = 1
    WAS_INDIRECT = 2
    TO_SLOW_PATH = 4


class Frame(NamedTuple):
    function: str
    """FILE:NAME."""
    place: str
    """OFFSET[.DISCRIMINATOR]."""
    marks: Mark
    line: int


Chain = tuple[Frame, ...]
"""The frames at one address, outermost first. It is empty for assembly code."""


class Frames:
    def __init__(self, space: AddressSpace) -> None:
        self._space = space
        self._chains: dict[int, Chain] = {}
        self._reader = cache(self._new_reader)

    def look_up(self, addresses: Iterable[int]) -> dict[int, Chain]:
        """Return the chain at each address.

        Ask for many at once, since each call starts the symbolizer anew.
        """
        wanted = sorted(set(addresses))
        missing = defaultdict(list)
        for address in [address for address in wanted if address not in self._chains]:
            self._chains[address] = ()
            if function := self._space.function_at(address):
                missing[function.binary, function.bias].append(address)
        for (binary, bias), batch in missing.items():
            chains = self._reader(binary).chains([address - bias for address in batch])
            self._chains.update(zip(batch, chains, strict=True))
        return {address: self._chains[address] for address in wanted}

    def _new_reader(self, binary: Binary) -> "_Reader":
        if binary is not self._space.vmlinux:
            return _Reader(binary, self._reader(self._space.vmlinux).roots)
        return _Reader(binary, [])


class _Reader:
    def __init__(self, binary: Binary, roots: list[str]) -> None:
        self._binary = binary
        self._frame = cache(self._new_frame)
        self._chain = lru_cache(_RECENT_CHAINS)(self._new_chain)
        # GCC's discriminators are plain numbers, which mean nothing to the plugin.
        comment = binary.content_of(".comment")
        self._by_clang = b"clang version" in comment or b"GCC" not in comment
        self.roots = roots + (self._module_root(roots) if binary.is_module else self._source_root())

    def chains(self, addresses: list[int]) -> Iterator[Chain]:
        for answer in self._symbolize(addresses):
            yield self._chain(answer)

    def _new_chain(self, answer: str) -> Chain:
        """Parse one answer. Outer frames that neighbouring instructions share are parsed once."""
        innermost = _FRAME.match(answer)
        if not innermost or innermost["file"].endswith(".S"):
            return ()
        return (*self._chain(answer[innermost.end() :]), self._frame(*innermost.groups("0")))

    def _symbolize(self, addresses: list[int]) -> Iterator[str]:
        """Yield the frames of each address, innermost first. JSON would take twice as long."""
        with tempfile.NamedTemporaryFile(prefix="pibe-module-") as copy:
            path = self._binary.path
            if self._binary.is_module:
                path = Path(copy.name)
                path.write_bytes(self._binary.described_by.laid_out())
            command = [
                *(require("llvm-symbolizer", "llvm-22"), f"--obj={path}", "--verbose"),
                *("--functions=short", "--no-demangle", "--relativenames", "--no-debuginfod"),
            ]
            for start in range(0, len(addresses), _BATCH):
                batch = "".join(f"{address:#x}\n" for address in addresses[start : start + _BATCH])
                yield from _output_of(command, batch).split("\n\n")[:-1]

    def _files(self, addresses: list[int]) -> list[str]:
        answers = (_FRAME.findall(answer) for answer in self._symbolize(addresses))
        return [_file(*frames[-1][1:3]) for frames in answers if frames]

    def _source_root(self) -> list[str]:
        """Return the root of the source tree.

        Generated files need no root, since their names are relative to the object tree already.
        """
        landmark = self._binary.address_of(_LANDMARK)
        files = self._files([landmark]) if landmark else []
        if landmark and not files:
            raise PibeError(
                f"{self._binary.path}: its line tables do not say where functions start; "
                "build it with CONFIG_DEBUG_INFO or CONFIG_PIBE_LINE_TABLES"
            )
        return [file.removesuffix(_LANDMARK_FILE) for file in files if file != _LANDMARK_FILE]

    def _module_root(self, roots: list[str]) -> list[str]:
        """Return the directory of an out-of-tree module, as far as its sources show it."""
        files = self._files([function.address for function in self._binary.functions])
        directories = [
            posixpath.dirname(file)
            for file in files
            if file.endswith(".c") and file.startswith("/") and not file.startswith(tuple(roots))
        ]
        return [posixpath.commonpath(directories) + "/"] if directories else []

    def _new_frame(
        self, name: str, line_file: str, start_file: str, start: str, line: str, discriminator: str
    ) -> Frame:
        file = _file(line_file, start_file)
        file = min((file.removeprefix(root) for root in self.roots), key=len, default=file)
        words = (_NOT_IN_A_NAME.sub("_", word) for word in (file, SLOW_PATH_SUFFIX.sub("", name)))
        base, _, copy = decode_discriminator(int(discriminator) if self._by_clang else 0)
        # Merged calls have line 0, and included text may come before the function.
        offset = max(int(line) - int(start), 0)
        place = f"{offset}.{base}" if base else f"{offset}"
        marks = Mark(copy if self._binary.is_optimised else 0)
        return Frame(":".join(words), place, marks, int(line))


def _output_of(command: list[str], questions: str) -> str:
    """Run the symbolizer, with its output in a file.

    It flushes each answer, which through a pipe would wake this process every time.
    """
    with tempfile.TemporaryFile("w+", errors="replace") as answers:
        done = subprocess.run(
            command, input=questions, stdout=answers, stderr=subprocess.PIPE, text=True, check=False
        )
        if done.returncode:
            # After a crash, only the first line matters. The rest is a dump of the stack.
            cause = done.stderr.strip().partition("\n")[0] or "no message"
            raise PibeError(f"llvm-symbolizer {describe_end(done.returncode)}: {cause}")
        answers.seek(0)
        return answers.read()


def _file(of_line: str, of_function: str) -> str:
    """The symbolizer cannot read a function's file in the form that GCC's DWARF 5 may have."""
    return posixpath.normpath(of_function or of_line)


def decode_discriminator(value: int) -> tuple[int, int, int]:
    """Return the base, the duplication factor and the copy identifier, as LLVM packs them.

    A zero takes one set bit. Any other takes a clear bit, its low five bits, a bit that says
    whether seven more follow, and those.
    """
    parts = []
    for _ in range(3):
        if value & 1:
            part, width = 0, 1
        elif value & 0x40:
            part, width = value >> 1 & 0x1F | value >> 2 & 0xFE0, 14
        else:
            part, width = value >> 1 & 0x1F, 7
        parts.append(part)
        value >>= width
    return parts[0], parts[1], parts[2]
