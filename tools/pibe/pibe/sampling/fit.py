# SPDX-License-Identifier: GPL-2.0
"""Work out where code was loaded from the branches that it took, and check that it fits them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property

import iced_x86

from pibe.image.binary import Binary
from pibe.image.code import Code
from pibe.image.space import AddressSpace
from pibe.sampling.locate import ModuleFiles
from pibe.sampling.samples import Pair

MIN_FIT = 0.95
"""The share of branches that must fit the file. Kprobes and live patches add a few others."""

# Documentation/arch/x86/x86_64/mm.rst. KASLR moves the kernel in steps of CONFIG_PHYSICAL_ALIGN.
_IMAGE_AREA = range(0xFFFF_FFFF_8000_0000, 0xFFFF_FFFF_C000_0000)
_MODULES_WITHOUT_KASLR = 0xFFFF_FFFF_A000_0000
_KASLR_OFFSETS = range(0, 1 << 30, 2 << 20)
_PAGE_SIZE = 4096
_FUNCTION_ALIGNMENT = 16

_PROBES = 256
_MAX_INSTRUCTION_BYTES = 15
# One byte in ten decodes as some branch, but hardly any as one to the right target.
_SCORE_OF_BRANCH, _SCORE_OF_EXACT_TARGET = 1, 8
_MIN_MODULE_MATCHES = 2


def image_area(offset: int) -> range:
    """Return the addresses at which there can be no code but vmlinux's."""
    return _IMAGE_AREA if offset else range(_IMAGE_AREA.start, _MODULES_WITHOUT_KASLR)


def likeliest_offsets(vmlinux: Binary, records: Collection[Pair]) -> list[int]:
    """Return the KASLR offsets at which most records start at a branch."""
    distinct = sorted(record for record in records if record[0] in _IMAGE_AREA)
    probes = distinct[:: len(distinct) // _PROBES + 1]
    scores = {
        offset: sum(_score(vmlinux, source - offset, target - offset) for source, target in probes)
        for offset in _KASLR_OFFSETS
    }
    best = max(scores.values())
    return [offset for offset, score in scores.items() if score == best > 0]


def _score(vmlinux: Binary, source: int, target: int) -> int:
    if source not in vmlinux.text:
        return 0
    content = vmlinux.read(source, _MAX_INSTRUCTION_BYTES)
    instruction = iced_x86.Decoder(64, content, ip=source).decode()
    if instruction.near_branch_target == target != 0:
        return _SCORE_OF_EXACT_TARGET
    is_branch = instruction.near_branch_target or instruction.flow_control in (
        iced_x86.FlowControl.RETURN,
        iced_x86.FlowControl.INDIRECT_CALL,
        iced_x86.FlowControl.INDIRECT_BRANCH,
    )
    return _SCORE_OF_BRANCH if is_branch else 0


def share_that_fits(code: Code, branches: Mapping[Pair, int], area: range) -> float | None:
    """Of the branches that start in `area`, if any do, return the share that the code can take."""
    fits = Counter[bool]()
    for (source, target), count in branches.items():
        if source in area:
            fits[code.can_take(source, target)] += count
    return fits[True] / fits.total() if fits else None


class ModuleFitter:
    """Finds where modules were loaded, from the branches that they took.

    A module starts on a page boundary, so a direct branch can be recognised by its offset in the
    page and by its target.
    """

    def __init__(self, space: AddressSpace, modules: Iterable[ModuleFiles]) -> None:
        self._space = space
        self._modules = modules
        self._placed: set[ModuleFiles] = set()

    @cached_property
    def _branches(self) -> dict[Pair, list[tuple[ModuleFiles, int]]]:
        """Index the modules' direct branches.

        The index holds file names, since there may be more modules than a process may keep open.
        """
        branches = defaultdict(list)
        for files in self._modules:
            module = files.open()
            trial = self._with(module, 0)
            code = Code(trial)
            for function in {trial.function_at(symbol.address) for symbol in module.functions}:
                for branch in code.instructions(function) if function else ():
                    if branch.target is not None:
                        key = self._key(branch.address, branch.target)
                        branches[key].append((files, branch.address))
        return branches

    def _with(self, module: Binary, address: int) -> AddressSpace:
        trial = AddressSpace(self._space.vmlinux, self._space.offset)
        trial.load(module, address)
        return trial

    def _key(self, source: int, target: int) -> Pair:
        # Call depth tracking moves a call's target back, into the padding before the function.
        target += -target % _FUNCTION_ALIGNMENT
        return source % _PAGE_SIZE, target if self._in_vmlinux(target) else target - source

    def _in_vmlinux(self, address: int) -> bool:
        return address - self._space.offset in self._space.vmlinux.text

    def place(self, records: Collection[Pair]) -> None:
        """Load each module at the address where it fits `records`, which start in no known code."""
        thunks = self._space.thunks
        votes = Counter(
            (files, source - address)
            for source, target in records
            for files, address in self._branches.get(self._key(source, target), ())
        )
        branches = {pair: 1 for pair in records if not any(pair[1] in thunk for thunk in thunks)}
        for (files, start), matches in votes.most_common():
            if matches < _MIN_MODULE_MATCHES:
                break
            if files in self._placed or any(start in text for text in self._space.texts):
                continue
            module = files.open()
            extent = range(start, start + module.text.stop)
            share = share_that_fits(Code(self._with(module, start)), branches, extent)
            if share and share >= MIN_FIT:
                self._space.load(module, start)
                self._placed.add(files)
