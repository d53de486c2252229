# SPDX-License-Identifier: GPL-2.0
"""Turn windows of branch records into counts of branches, and of ranges that ran straight.

A window is the CPU's list of its most recent taken branches, as one sample captured it. The rules
are those of include/linux/pibe_window.h.
"""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pibe.image.space import AddressSpace
from pibe.image.thunk_list import ITS_RETURN_THUNK
from pibe.sampling.samples import Pair, Samples

Addresses = NDArray[np.uint64]
Mask = NDArray[np.bool_]

KERNEL_START = 1 << 63
_MAX_RANGE = 0x10000
# The ITS mitigation puts its thunks where this bit is set: in the upper half of a cache line.
_UPPER_HALF = 0x20


class Windows(NamedTuple):
    """Whole windows in a row, each from its oldest record to its newest."""

    sources: Addresses
    targets: Addresses
    follows: Mask
    """For each record, whether it is in the same window as the one before it."""

    def select(self, chosen: Mask) -> "Windows":
        """Return some records, each as a window of its own."""
        return Windows(self.sources[chosen], self.targets[chosen], np.zeros(chosen.sum(), bool))

    def distinct(self) -> set[Pair]:
        return set(zip(self.sources.tolist(), self.targets.tolist(), strict=True))


def fold(space: AddressSpace, windows: Windows, samples: Samples) -> None:
    """Add what `windows` show to `samples`."""
    windows = _with_lost_its_records(space, _of_host(space, windows))
    sources, targets, follows = windows
    its_thunks = _its_thunks(space, windows)
    from_thunk = within(sources, space.thunks) | np.isin(sources, its_thunks)
    to_thunk = within(targets, space.thunks) | np.isin(targets, its_thunks)
    from_plain = _is_inside(space, sources) & ~from_thunk
    to_plain = _is_inside(space, targets) & ~to_thunk

    continues = follows & from_thunk & np.roll(to_thunk, 1)
    site = np.maximum.accumulate(np.where(continues, 0, np.arange(len(sources))))
    is_branch = to_plain & from_plain[site]
    _count(samples.branches, sources[site][is_branch], targets[is_branch])

    starts = np.roll(targets, 1)
    is_range = follows & np.roll(to_plain, 1) & from_plain & (to_plain | to_thunk)
    is_range &= sources - starts < _MAX_RANGE
    _count(samples.ranges, starts[is_range], sources[is_range])


def _of_host(space: AddressSpace, windows: Windows) -> Windows:
    """The CPU goes on recording in a guest, so keep what follows each window's last VM exit."""
    sources, targets, follows = windows
    exits = np.flatnonzero(within(sources, space.vm_exits) | within(targets, space.vm_exits))
    window = np.cumsum(~follows)
    last_exit = np.full(len(sources) + 1, -1)
    np.maximum.at(last_exit, window[exits], exits)
    kept = np.arange(len(sources)) > last_exit[window]
    return Windows(sources[kept], targets[kept], (follows & np.roll(kept, 1))[kept])


def _its_thunks(space: AddressSpace, windows: Windows) -> Addresses:
    """Find the one-jump thunks that the ITS mitigation allocates among the modules."""
    sources, targets, follows = windows
    leaves_at_once = follows & (sources == np.roll(targets, 1))
    return np.extract(leaves_at_once & _is_in_no_file(space, sources), sources)


def _with_lost_its_records(space: AddressSpace, windows: Windows) -> Windows:
    """Put back the jumps of ITS thunks, which perf discards whenever it filters by privilege.

    perf keeps the records of all other code. The next record then starts in the jump's target.
    """
    sources, targets, follows = windows
    if not space.vmlinux.mentions(ITS_RETURN_THUNK):
        return windows
    entered = np.roll(targets, 1)
    is_gap = follows & _is_in_no_file(space, entered) & (entered & np.uint64(_UPPER_HALF) != 0)
    is_gap &= within(sources, space.texts) & ~within(sources, [space.entry_text, *space.thunks])
    callees = {
        index: callee.start
        for index in np.flatnonzero(is_gap).tolist()
        if (callee := space.function_at(int(sources[index])))
    }
    gaps = np.array(list(callees), np.intp)
    return Windows(
        np.insert(sources, gaps, entered[gaps]),
        np.insert(targets, gaps, np.array(list(callees.values()), np.uint64)),
        np.insert(follows, gaps, True),
    )


def _is_in_no_file(space: AddressSpace, addresses: Addresses) -> Mask:
    return (addresses >= KERNEL_START) & ~within(addresses, space.texts)


def _is_inside(space: AddressSpace, addresses: Addresses) -> Mask:
    """Tell which addresses are in the kernel, but outside its entry text.

    perf drops the records of some interrupts, and each of those gaps ends in entry text.
    """
    return (addresses >= KERNEL_START) & ~within(addresses, [space.entry_text])


def within(addresses: Addresses, extents: Iterable[range]) -> Mask:
    """Tell which addresses lie in any of `extents`, which may overlap.

    An address does if more extents have started before it than have stopped.
    """
    extents = list(extents)
    starts = np.array(sorted(extent.start for extent in extents), np.uint64)
    stops = np.array(sorted(extent.stop for extent in extents), np.uint64)
    return starts.searchsorted(addresses, "right") > stops.searchsorted(addresses, "right")


def _count(counts: Counter[Pair], firsts: Addresses, seconds: Addresses) -> None:
    counts.update(zip(firsts.tolist(), seconds.tolist(), strict=True))
