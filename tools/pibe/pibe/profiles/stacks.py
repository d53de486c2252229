# SPDX-License-Identifier: GPL-2.0
"""Turn edges into the stacks that other tools expect.

A profile does not say who called an edge's caller, so each stack is one edge and no more.
"""

from collections import Counter
from typing import NamedTuple

from pibe_kbuild.dispatch import printable
from pibe_kbuild.profile import Profile


class Function(NamedTuple):
    name: str
    file: str


class Stack(NamedTuple):
    caller: Function
    inlined: tuple[Function, ...]  # outermost first
    callee: Function
    kind: str


def count_stacks(profile: Profile) -> list[tuple[Stack, int]]:
    """Return each stack with its count, in an order that does not depend on the input's."""
    chains: Counter[tuple[tuple[str, ...], str]] = Counter()
    for edge, count in profile.counts.items():
        chains[(edge.caller, *edge.inlined_frames(), edge.callee), edge.kind] += count
    functions = _name_functions({function for chain, _ in chains for function in chain})
    stacks = []
    for (chain, kind), count in sorted(chains.items()):
        caller, *inlined, callee = (functions[function] for function in chain)
        stacks.append((Stack(caller, tuple(inlined), callee, kind), count))
    return stacks


def _name_functions(qualified_names: set[str]) -> dict[str, Function]:
    """Give each function its bare name, unless that is ambiguous.

    Viewers merge functions of the same name, so such functions keep their file in the name.
    """
    parts = {qualified: printable(qualified).rpartition(":") for qualified in qualified_names}
    uses = Counter(name for _, _, name in parts.values())
    return {
        qualified: Function(name if uses[name] == 1 else file + colon + name, file)
        for qualified, (file, colon, name) in parts.items()
    }
