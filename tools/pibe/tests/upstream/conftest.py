# SPDX-License-Identifier: GPL-2.0
"""Collect each suite's comparison, and print them as a table at the end of the run."""

import pytest
from rich import box
from rich.console import Console
from rich.table import Table

from upstream.comparison import stack_depth, tally
from upstream.outcome import FAIL, PASS, SKIP

_COMPARISONS = pytest.StashKey[dict]()


@pytest.fixture
def comparisons(request):
    """Each suite's Comparison, by name."""
    return request.config.stash.setdefault(_COMPARISONS, {})


def pytest_terminal_summary(terminalreporter, config):
    comparisons = config.stash.get(_COMPARISONS, {})
    if not comparisons:
        return

    table = Table("Suite", "Kernel", box=box.SIMPLE_HEAD)
    for heading in "Passed", "Failed", "Skipped", "Stack bytes":
        table.add_column(heading, justify="right")
    for name, each in comparisons.items():
        table.add_row(name, "baseline", *_figures(each.baseline))
        table.add_row("", "PIBE", *_figures(each.pibe))
    everything = comparisons.values()
    table.add_row("all", "baseline", *_figures([o for each in everything for o in each.baseline]))
    table.add_row("", "PIBE", *_figures([o for each in everything for o in each.pibe]))

    terminalreporter.section("upstream tests")
    Console(file=terminalreporter).print(table)
    for each in everything:
        for line in each.flaky:
            terminalreporter.line(f"flaky: {line}")


def _figures(outcomes):
    counts = tally(outcomes)
    return map(str, (counts[PASS], counts[FAIL], counts[SKIP], stack_depth(outcomes) or "-"))
