# SPDX-License-Identifier: GPL-2.0
"""Compare what tracers can find in two builds of vmlinux, or of a module.

The arguments `stock` and `ours` are lists of traceable.Function, in the order of kallsyms.
"""

from collections import defaultdict


def _by_identity(functions):
    return {(each.name, each.source): each for each in functions}


def lost(stock, ours):
    """Return each of stock's functions that has lost something, and say what that is."""
    kept = _by_identity(ours)
    losses = {}
    for identity, function in _by_identity(stock).items():
        if identity not in kept:
            losses[function] = "name"
        elif function.is_traced and not kept[identity].is_traced:
            losses[function] = "ftrace entry"
        elif not function.prototypes <= kept[identity].prototypes:
            losses[function] = "prototype"
    return losses


def gained(stock, ours):
    """Return each of our functions that has an ftrace entry which stock lacks, and what is new."""
    known = _by_identity(stock)
    return {
        function: "ftrace entry" if identity in known else "name"
        for identity, function in _by_identity(ours).items()
        if function.is_traced and not (identity in known and known[identity].is_traced)
    }


def reordered(stock, ours):
    """Return each name whose functions are in another order, with their files in both orders.

    Only the functions that both have are judged. The others are found by lost() and gained().
    """
    shared = _by_identity(stock).keys() & _by_identity(ours).keys()

    def orders(functions):
        files = defaultdict(list)
        for each in functions:
            if (each.name, each.source) in shared:
                files[each.name].append(each.source)
        return files

    before, after = orders(stock), orders(ours)
    return {name: (files, after[name]) for name, files in before.items() if files != after[name]}
