# SPDX-License-Identifier: GPL-2.0
"""Present the cost of tracing as tables, as JSON or as a chart."""

from collections.abc import Iterator
from dataclasses import asdict

from rich.table import Table

from pibe.lab.bench import report
from pibe.lab.bench.tracing.costs import SuiteExtra
from pibe.lab.bench.tracing.hooks import HOOKS
from pibe.lab.bench.tracing.results import Results
from pibe.lab.bench.tracing.runs import BASELINE, FLEET, UNTRACEABLE
from pibe.support.charts import Bar, Panel
from pibe.support.tables import new_table, number_column, show


def _text_ratios(results: Results) -> dict[str, float]:
    vmlinux = {name: outcome.text_bytes for name, outcome in results.kernels.items()}
    sizes = {"vmlinux": vmlinux, "modules": results.module_text_bytes}
    return {part: size[FLEET] / size[UNTRACEABLE] for part, size in sizes.items()}


def as_json(results: Results) -> dict[str, object]:
    figures = {key: value for key, value in asdict(results).items() if key != "kernels"}
    return {**report.as_json(results.kernels), **figures, "text": _text_ratios(results)}


def print_tables(results: Results) -> None:
    report.print_tables(results.kernels)
    summaries = (_calls_table, _idle_table, _text_table, _attached_table, _detached_table)
    show([*_test_tables(results), *_place_tables(results), *(each(results) for each in summaries)])


def _test_tables(results: Results) -> Iterator[Table]:
    for suite, extra in results.idle.items():
        title = f"{suite}: {FLEET} against {UNTRACEABLE} (counted)"
        table = new_table(title, "test", *map(number_column, ("extra instructions", "gates")))
        for name, test in extra.tests.items():
            table.add_row(name, f"{test.instructions:+.1%}", f"{test.gates:.1%}")
        yield table


def _place_tables(results: Results) -> Iterator[Table]:
    for suite, functions in results.functions.items():
        title = f"{suite}: where {FLEET} executes more than {UNTRACEABLE} (counted)"
        table = new_table(title, *map(number_column, ("extra", "gates")), "function")
        for name, extra in functions.items():
            table.add_row(f"{extra.instructions:+.3%}", f"{extra.gates:.3%}", name)
        yield table
    for attached, suites in results.sites.items():
        for suite, sites in suites.items():
            title = f"{suite}, {attached} attached: what is left on {FLEET} (counted)"
            table = new_table(title, number_column("residual"), "place", "from", "why", "mostly in")
            for site in sites:
                why = "switch miss" if site.switched else "no switch"
                table.add_row(
                    f"{site.residual:.3%}", site.place, site.function, why, site.worst_test
                )
            yield table


def _calls_table(results: Results) -> Table:
    columns = {
        f"{kind}\n{name}": calls
        for kind, kernels in results.calls.items()
        for name, calls in kernels.items()
    }
    table = new_table("Calls that the hooks saw", "\nhook", *map(number_column, columns))
    for hook in HOOKS:
        table.add_row(hook, *(f"{calls[hook]:,}" for calls in columns.values()))
    return table


def _worst(extra: SuiteExtra) -> str:
    name = max(extra.tests, key=lambda name: extra.tests[name].instructions)
    return f"{name} {extra.tests[name].instructions:+.1%}"


def _idle_table(results: Results) -> Table:
    title = f"Nothing attached: {FLEET} against {UNTRACEABLE} (counted)"
    table = new_table(title, "", *map(number_column, ("extra instructions", "gates", "worst test")))
    for suite, extra in results.idle.items():
        mean = extra.mean
        table.add_row(suite, f"{mean.instructions:+.1%}", f"{mean.gates:.1%}", _worst(extra))
    return table


def _text_table(results: Results) -> Table:
    table = new_table("Text", "", number_column(f"{FLEET} against {UNTRACEABLE}"))
    for part, ratio in _text_ratios(results).items():
        table.add_row(part, f"{ratio - 1:+.1%}")
    return table


def _attached_table(results: Results) -> Table:
    title = f"{len(HOOKS)} hooks attached: {FLEET} against {BASELINE} (counted)"
    headers = ("residual outside\nthe tracers", "residual\nwith them", "\ninstructions")
    table = new_table(title, "", "", *map(number_column, headers))
    for kind, suites in results.attached.items():
        for suite, figures in suites.items():
            residuals = (f"{figures.residual:.1%}", f"{figures.residual_with_tracers:.1%}")
            table.add_row(kind, suite, *residuals, f"{figures.instructions:.2f}x")
    return table


def _detached_table(results: Results) -> Table:
    title = f"After detaching: against {FLEET} that never had hooks (counted)"
    table = new_table(title, "", *map(number_column, ("extra instructions", "worst test")))
    for suite, extra in results.detached.items():
        table.add_row(suite, f"{extra.mean.instructions:+.2%}", _worst(extra))
    return table


def panels(results: Results) -> list[Panel]:
    idle = {suite: Bar(1 + extra.mean.instructions) for suite, extra in results.idle.items()}
    attached = {
        kind: {suite: Bar(figures.residual) for suite, figures in suites.items()}
        for kind, suites in results.attached.items()
    }
    return [
        Panel(f"instructions against {UNTRACEABLE}; {report.METHOD}", {FLEET: idle}, "{:.3f}x"),
        Panel(f"residual outside the tracers; {report.METHOD}", attached),
    ]
