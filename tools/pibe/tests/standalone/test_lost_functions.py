# SPDX-License-Identifier: GPL-2.0
"""Test that the comparison of two builds' traceable functions finds each kind of change."""

import pytest

from support.lost_functions import gained, lost, reordered
from support.traceable import Function

READ = Function("read", "a.c", True, True, frozenset(["(int) -> long"]))
FIRST = Function("show", "a.c", False, True, frozenset())
SECOND = FIRST._replace(source="b.c")
UNTRACED = Function("clock", "b.c", True, False, frozenset())
STOCK = [READ, FIRST, SECOND, UNTRACED]


def changed(function, **changes):
    return [each._replace(**changes) if each == function else each for each in STOCK]


def test_the_same_functions_pass():
    assert lost(STOCK, STOCK) == gained(STOCK, STOCK) == reordered(STOCK, STOCK) == {}


@pytest.mark.parametrize(
    ("function", "change", "what"),
    [
        (SECOND, {"name": "show.1"}, "name"),
        (UNTRACED, {"name": "clock.llvm.1"}, "name"),
        (FIRST, {"is_traced": False}, "ftrace entry"),
        (READ, {"prototypes": frozenset()}, "prototype"),
        (READ, {"prototypes": frozenset(["() -> long"])}, "prototype"),
    ],
)
def test_each_loss_is_found(function, change, what):
    assert lost(STOCK, changed(function, **change)) == {function: what}


def test_a_new_ftrace_entry_is_found():
    slow = READ._replace(name="read.slow")
    assert gained(STOCK, [*STOCK, slow]) == {slow: "name"}
    assert list(gained(STOCK, changed(UNTRACED, is_traced=True)).values()) == ["ftrace entry"]


def test_namesakes_that_change_places_are_found():
    assert reordered(STOCK, STOCK[::-1]) == {"show": (["a.c", "b.c"], ["b.c", "a.c"])}
