# SPDX-License-Identifier: GPL-2.0
"""Present the native benchmark as tables, as JSON or as a chart."""

from dataclasses import asdict, dataclass

from pibe.lab.bench.intervals import Interval
from pibe.lab.bench.native.model import Prices
from pibe.lab.bench.native.overheads import Overheads
from pibe.lab.bench.rounds import Timings
from pibe.lab.kernels.definitions import BASELINE
from pibe.lab.workloads.user_mode import MIX
from pibe.support.charts import Panel
from pibe.support.tables import new_table, number_column, show

_METHOD = "timed in User-Mode Linux, kernel time only"
_LABELS = {
    "defended": "all defences",
    "paper": "all defences, the paper's recipe",
    "pibe": "all defences, PIBE",
    "jumpswitch": "all defences, learned switches",
    "call-switches": "all defences, learned call switches",
    "optimized": "no defences, PIBE",
}


@dataclass(frozen=True)
class Results:
    cpu: str
    rounds: int
    baseline_ticks: Timings
    overheads: dict[str, Overheads]
    prices: Prices
    modelled: dict[str, float]
    """The x86 kernel's overhead on the 20 LMBench tests, for the kernels that have one."""


def as_json(results: Results) -> dict[str, object]:
    return {
        "method": f"{_METHOD}; modelled_x86 is modelled from counts under QEMU",
        "cpu": results.cpu,
        "rounds": results.rounds,
        "summary": {
            name: {
                "overhead": asdict(overheads.loops),
                "mix": asdict(overheads.mix),
                "worst": {"test": overheads.worst, **asdict(overheads.tests[overheads.worst])},
                "modelled_x86": results.modelled.get(name),
            }
            for name, overheads in results.overheads.items()
        },
        "tests": {name: asdict(o)["tests"] for name, o in results.overheads.items()},
        "baseline_ticks": results.baseline_ticks,
        "model_ticks": asdict(results.prices),
    }


def _interval(overhead: Interval) -> str:
    return f"{overhead.mean:+.1%}\n{overhead.low:+.1%} to {overhead.high:+.1%}"


def print_tables(results: Results) -> None:
    kernels = {name: o for name, o in results.overheads.items() if name != BASELINE}
    headers = ("baseline ticks", *kernels)
    tests = new_table(f"Overhead ({_METHOD})", "test", *map(number_column, headers))
    for test, ticks in results.baseline_ticks.items():
        cells = (o.mix if test == MIX else o.tests[test] for o in kernels.values())
        tests.add_row(test, f"{ticks:.0f}", *(f"{cell.mean:+.1%}" for cell in cells))

    title = f"Summary, with 95% intervals over {results.rounds} boots on {results.cpu}"
    summary = new_table(title, "", *map(number_column, kernels))
    summary.add_row("geometric mean", *(_interval(o.loops) for o in kernels.values()))
    summary.add_row("shuffled mix", *(_interval(o.mix) for o in kernels.values()))
    summary.add_row("worst test", *(_interval(o.tests[o.worst]) for o in kernels.values()))
    modelled = (results.modelled.get(name) for name in kernels)
    summary.add_row("x86, modelled", *("-" if m is None else f"{m:+.1%}" for m in modelled))
    show([tests, summary])


def panels(results: Results) -> list[Panel]:
    kernels = {_LABELS.get(n, n): o for n, o in results.overheads.items() if n != BASELINE}
    series = {
        "ten loops, geometric mean": {name: o.loops.bar for name, o in kernels.items()},
        "shuffled mix, not in training": {name: o.mix.bar for name, o in kernels.items()},
    }
    return [Panel(f"over an unprotected kernel; {_METHOD}", series, "{:+.0%}")]
