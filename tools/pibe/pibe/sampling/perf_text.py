# SPDX-License-Identifier: GPL-2.0
"""Turn the text of "perf script" into samples.

First find where the kernel and its modules were loaded, and then count the branch records.
"""

from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

from pibe.image.binary import Binary
from pibe.image.code import Code, Flow
from pibe.image.space import AddressSpace
from pibe.sampling import brstack, fit, locate
from pibe.sampling.options import HOW_TO_RECORD
from pibe.sampling.resolver import Resolver
from pibe.sampling.samples import Samples
from pibe.sampling.windows import KERNEL_START, Windows, fold, within
from pibe.support.errors import PibeError
from pibe_kbuild.dispatch import warn

KERNEL_FILE = "[kernel.kallsyms]"

_SOURCE = "perf"
_HOW_TO_MAKE = f"{HOW_TO_RECORD}, and print with 'perf script -F brstack'"
# The modules that run guests.
_HYPERVISORS = ("kvm_intel", "kvm_amd")
# Below this share, unknown code is not worth a warning: BPF programs and trampolines run too.
_NOTABLE_SHARE = 0.01
# This many calls without a single return cannot be chance.
_CALLS_WITHOUT_RETURN = 10_000


def read(
    lines: Iterable[str],
    name: str,
    vmlinux: Path | None,
    directories: Sequence[Path],
    *,
    build_ids: dict[str, str] | None = None,
    release: str | None = None,
) -> tuple[Resolver, Samples]:
    """`build_ids`, by module or KERNEL_FILE, and `release` are from the header of a perf.data."""
    mappings: list[brstack.Mapping] = []
    ids = dict(build_ids or {})

    def batches() -> Iterable[Windows]:
        for item in brstack.parse(lines, name):
            if isinstance(item, Windows):
                yield item
            else:
                listed = ids.get(locate.module_name(item.file))
                mappings.append(item._replace(build_id=item.build_id or listed))

    rest = iter(batches())
    first = next(rest, None)
    if first is None:
        raise PibeError(f"{name}: it has no branch records from the kernel; {_HOW_TO_MAKE}")

    kernel = next((m for m in mappings if m.file.startswith(KERNEL_FILE)), None)
    build_id = (kernel and kernel.build_id) or ids.get(KERNEL_FILE)
    binary = locate.find_vmlinux(build_id, release, vmlinux)
    offset = _recorded_offset(binary, kernel)
    space = AddressSpace(binary, _fitted_offset(binary, first, name) if offset is None else offset)

    samples = Samples(_SOURCE)
    modules = _Modules(space, directories, mappings)
    for windows in chain([first], rest):
        modules.place(windows)
        fold(space, windows, samples)

    resolver = Resolver(space)
    share = fit.share_that_fits(resolver.code, samples.branches, fit.image_area(space.offset))
    if share is not None and share < fit.MIN_FIT:
        raise _misfit(binary, name, f"only {share:.0%} of its branches fit")
    _warn_of_gaps(space, resolver.code, samples, name, bool(mappings))
    return resolver, samples


def _recorded_offset(vmlinux: Binary, kernel: brstack.Mapping | None) -> int | None:
    """Return the KASLR offset that perf recorded, if it did.

    The name of the kernel's mapping ends in a symbol, and its offset is that symbol's address.
    """
    linked = vmlinux.address_of(kernel.file.removeprefix(KERNEL_FILE)) if kernel else None
    return kernel.offset - linked if kernel and linked and kernel.offset >= linked else None


def _fitted_offset(vmlinux: Binary, windows: Windows, name: str) -> int:
    offsets = fit.likeliest_offsets(vmlinux, windows.distinct())
    if len(offsets) > 1:
        offsets = [offset for offset in offsets if _fits(AddressSpace(vmlinux, offset), windows)]
    if not offsets:
        raise _misfit(vmlinux, name, "at no KASLR offset do its branches fit")
    if len(offsets) > 1:
        raise PibeError(
            f"{name}: it has too few records to show the KASLR offset; "
            "record for longer, or import the perf.data"
        )
    return offsets[0]


def _fits(space: AddressSpace, windows: Windows) -> bool:
    samples = Samples(_SOURCE)
    fold(space, windows, samples)
    share = fit.share_that_fits(Code(space), samples.branches, fit.image_area(space.offset))
    return share is not None and share >= fit.MIN_FIT


def _misfit(vmlinux: Binary, name: str, verdict: str) -> PibeError:
    return PibeError(
        f"{name}: {verdict} {vmlinux.path}; give --vmlinux the kernel that was sampled, "
        "and import the samples of each boot on their own"
    )


class _Modules:
    """Loads a module once a record lies in it: by its mapping, or else by its branches."""

    def __init__(
        self, space: AddressSpace, directories: Sequence[Path], mappings: list[brstack.Mapping]
    ) -> None:
        self._space = space
        self._finder = locate.ModuleFinder(space.vmlinux, directories)
        self._mappings = mappings
        self._tried: set[brstack.Mapping] = set()
        self._fitter = None if mappings else fit.ModuleFitter(space, self._finder.named())

    def place(self, windows: Windows) -> None:
        strays = windows.select(
            (windows.sources >= KERNEL_START) & ~within(windows.sources, self._space.texts)
        )
        if self._fitter:
            self._fitter.place(strays.distinct())
        for mapping in self._mappings:
            if mapping in self._tried or mapping.file.startswith(KERNEL_FILE):
                continue
            if within(strays.sources, [mapping.extent]).any():
                self._tried.add(mapping)
                name = locate.module_name(mapping.file)
                module = locate.LoadedModule(name, mapping.build_id, mapping.extent.start)
                if not self._finder.load(self._space, module) and name in _HYPERVISORS:
                    # Without its symbols, a VM exit could be anywhere in it.
                    self._space.vm_exits.append(mapping.extent)


def _warn_of_gaps(
    space: AddressSpace, code: Code, samples: Samples, name: str, has_mappings: bool
) -> None:
    unknown, flows = 0, set()
    for (source, _), count in samples.branches.items():
        if instruction := code.at(source):
            flows.add(instruction.flow)
        elif source not in fit.image_area(space.offset):
            unknown += count
    total = samples.branches.total()
    if unknown > _NOTABLE_SHARE * total and not has_mappings:
        warn(
            f"{name}: {unknown / total:.0%} of the branches are in modules or generated code, and "
            "are left out; name the modules' directory with --modules, or import the perf.data"
        )
    if len(samples.ranges) and total > _CALLS_WITHOUT_RETURN and Flow.RETURN not in flows:
        warn(
            f"{name}: it has no returns, so calls through retpolines and inlined calls are "
            f"miscounted; {_HOW_TO_MAKE}"
        )
