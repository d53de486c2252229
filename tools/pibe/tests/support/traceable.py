# SPDX-License-Identifier: GPL-2.0
"""What a tracer can find in a kernel's files: functions, their ftrace entries and their BTF."""

import re
import struct
import tempfile
from bisect import bisect_right
from collections import Counter
from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pibe.image.binary import Binary
from pibe.support.programs import require, run
from pibe_kbuild.profile import read_profile
from support import btf

VMLINUX = "vmlinux"


class Function(NamedTuple):
    name: str
    source: str
    is_global: bool
    is_traced: bool
    prototypes: frozenset[str]
    """All that BTF has under this name, since it does not say which file each is from."""


class Part:
    """The vmlinux of a kernel, or one of its modules."""

    def __init__(self, path, vmlinux):
        self.name = path.name.removesuffix(".ko").replace("-", "_")
        self.binary = Binary(path)
        self._vmlinux = vmlinux

    @cached_property
    def prototypes(self):
        return btf.prototypes(self.binary.path, self._vmlinux)

    @cached_property
    def traced(self):
        """The addresses of the functions that have an ftrace entry."""
        binary = self.binary
        if binary.is_module:
            sites = [binary.relocations[at].offset for at in binary.section("__mcount_loc")[::8]]
        else:
            table = binary.between("__start_mcount_loc", "__stop_mcount_loc")
            sites = struct.unpack(f"<{len(table) // 8}Q", binary.read(table.start, len(table)))
        # A weak function that was overridden keeps its entry, but has no symbol.
        return {function.address for site in sites if (function := binary.function_at(site))}

    def traced_named(self, name):
        return [address for address in self.binary.code_named(name) if address in self.traced]

    @cached_property
    def functions(self):
        """Every function, in the order in which kallsyms and old_sympos count them."""
        order = "--no-sort" if self.binary.is_module else "--numeric-sort"
        found = []
        listing = self._inspect("llvm-nm", "--defined-only", "--print-size", order)
        for digits, size, kind, name in map(str.split, listing.splitlines()):
            address = int(digits, 16)
            if kind in "tTW" and int(size, 16):
                spelt = frozenset(each.text for each in self.prototypes.get(name, ()))
                source = self.source_at(address)
                found.append(Function(name, source, kind != "t", address in self.traced, spelt))
        return found

    def source_at(self, address):
        """Return the path of the file that was compiled into the code at `address`, or ""."""
        index = bisect_right(self._units, address, key=lambda unit: unit[0]) - 1
        return self._units[index][2] if index >= 0 and address < self._units[index][1] else ""

    @cached_property
    def _units(self):
        """The start, the end and the path of each piece of each compilation unit, in order."""
        dump = self._inspect("llvm-dwarfdump", "--recurse-depth=0")
        pieces = []
        for unit in dump.split("DW_TAG_compile_unit")[1:]:
            # The path is made relative to the source tree, or to the builder's copy of a module.
            source = re.search(r'DW_AT_name\s+\("(?:.*?(?:/linux|-test-module)/)?(.*)"\)', unit)[1]
            ranges = re.findall(r"\[(0x\w+), (0x\w+)\)", unit)
            ranges += re.findall(r"DW_AT_low_pc\s+\((0x\w+).*\s+DW_AT_high_pc\s+\((0x\w+)", unit)
            pieces += [(int(start, 16), int(end, 16), source) for start, end in ranges]
        return sorted(pieces)

    def _inspect(self, tool, *options):
        """Run one of LLVM's tools on the file, so that it prints the addresses of `binary`."""
        with tempfile.NamedTemporaryFile() as copy:
            path = self.binary.path
            if self.binary.is_module:
                path = Path(copy.name)
                path.write_bytes(self.binary.laid_out())
            return run([require(tool, "llvm-22"), *options, path])


@cache
def parts(kernel):
    """Return the vmlinux and the modules of a kernel, by the names that they have in a guest."""
    paths = [kernel.vmlinux, *sorted(kernel.modules.glob("*.ko"))]
    return {part.name: part for part in (Part(path, kernel.vmlinux) for path in paths)}


def places(kernel, name):
    """Return each part that has an ftrace entry of that name, with the function's address."""
    return [(part, at) for part in parts(kernel).values() for at in part.traced_named(name)]


@cache
def by_heat(optimised):
    """Return the names of the functions in a kernel's profile, the most often called first."""
    calls = Counter()
    for edge, count in read_profile(optimised.profile).counts.items():
        calls[edge.callee.rpartition(":")[2]] += count
    return [name for name, _ in calls.most_common()]


def hottest(optimised, baseline, number):
    """Return the names of an optimised kernel's hottest functions that its baseline can trace."""
    return list(islice((name for name in by_heat(optimised) if places(baseline, name)), number))
