# SPDX-License-Identifier: GPL-2.0
"""Measure how much of its weight a sampled profile shares with an exact one from the counters."""

from collections.abc import Mapping
from typing import NamedTuple

from pibe.image.binary import Binary
from pibe.lab.kernels.workspace import Kernel
from pibe_kbuild.profile import Edge, overlap


class Shares(NamedTuple):
    """The shared weight, as a fraction. Edges match if caller, callee, place and kind all do."""

    strict: float
    countable: float
    """The same, but leaving out the sampled edges in noinstr code that can have no counter."""


def compare(sampled: Mapping[Edge, int], exact: Mapping[Edge, int], counting: Kernel) -> Shares:
    """Return the weight that the profiles share. `counting` is the kernel that gave `exact`."""
    vmlinux = Binary(counting.vmlinux)
    text = vmlinux.between("__noinstr_text_start", "__noinstr_text_end")
    noinstr = {function.name for function in vmlinux.functions if function.address in text}

    def is_countable(edge: Edge) -> bool:
        """Return whether the edge gets a counter, by the rule of isCounted() in the plugin."""
        caller, (callee_file, _, callee) = (
            edge.caller.rpartition(":")[2],
            edge.callee.rpartition(":"),
        )
        leaves_noinstr = edge.kind == "direct" and bool(callee_file) and callee not in noinstr
        return caller not in noinstr or edge.kind == "indirect" or leaves_noinstr

    countable = {edge: count for edge, count in sampled.items() if is_countable(edge)}
    return Shares(overlap(sampled, exact), overlap(countable, exact))
