# SPDX-License-Identifier: GPL-2.0
"""Present real times as tables, as JSON or as a chart."""

import argparse
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property

from rich.table import Table

from pibe.lab.bench.intervals import Interval, geometric_mean
from pibe.lab.bench.rounds import Timings
from pibe.lab.bench.timed.stopwatch import MEAN
from pibe.support.charts import Panel, write_chart
from pibe.support.tables import new_table, number_column, show

# This maps the name of each test to its nanoseconds per operation in each round.
Samples = dict[str, list[float]]
# The keys are the name of the kernel, and then the name of the test.
Intervals = Mapping[str, Mapping[str, Interval]]


def by_test(rounds: Sequence[Timings]) -> Samples:
    return {test: [timings[test] for timings in rounds] for test in rounds[0]}


@dataclass(frozen=True)
class Results:
    method: str
    cpu: str
    samples: Mapping[str, Samples]
    overheads: Intervals
    """Only a kernel that has a baseline or a saved run to be compared with is listed here."""

    @cached_property
    def times(self) -> Intervals:
        return {
            name: {test: geometric_mean(times) for test, times in tests.items()}
            for name, tests in self.samples.items()
        }


def present(results: Results, args: argparse.Namespace) -> None:
    if args.json:
        print(json.dumps(_as_json(results), indent=2))
    else:
        where = f"with 95% intervals; {results.method}, on {results.cpu}"
        show([_table(f"Nanoseconds per operation, {where}", results.times, _nanoseconds)])
        if results.overheads:
            show([_table("Overhead (timed)", results.overheads, Interval.percent)])
    if args.chart:
        write_chart(args.chart, [_panel(results)])


def _as_json(results: Results) -> dict[str, object]:
    def figures(name: str, test: str) -> dict[str, object]:
        overhead = asdict(results.overheads[name][test]) if name in results.overheads else None
        return {"nanoseconds": asdict(results.times[name][test]), "overhead": overhead}

    return {
        "method": results.method,
        "cpu": results.cpu,
        "summary": {name: figures(name, MEAN) for name in results.samples},
        "tests": {
            name: {test: figures(name, test) for test in tests if test != MEAN}
            for name, tests in results.samples.items()
        },
        "samples": results.samples,
    }


def _nanoseconds(time: Interval) -> str:
    return f"{time.mean:,.0f} ({time.low:,.0f} to {time.high:,.0f})"


def _table(title: str, kernels: Intervals, cell: Callable[[Interval], str]) -> Table:
    table = new_table(title, "test", *map(number_column, kernels))
    for test in next(iter(kernels.values())):
        table.add_row(test, *(cell(tests[test]) for tests in kernels.values()))
    return table


def _panel(results: Results) -> Panel:
    series = {
        name: {test: interval.bar for test, interval in tests.items()}
        for name, tests in (results.overheads or results.times).items()
    }
    if results.overheads:
        return Panel(f"overhead; {results.method}", series, "{:+.1%}")
    return Panel(f"nanoseconds; {results.method}", series, "{:,.0f}")
