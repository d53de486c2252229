# SPDX-License-Identifier: GPL-2.0
"""Present a comparison as tables or as JSON."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict

from rich.table import Column, Table

from pibe.lab.bench.comparison import DEFENDED, NamedSite, Outcome
from pibe.lab.kernels.definitions import BASELINE
from pibe.support.charts import Bar, Panel
from pibe.support.tables import new_table, number_column, show

METHOD = "counted under QEMU's emulator, not timed"


def _text_reference(baseline: str) -> str:
    """Name the kernel with which text sizes are compared.

    That must be an unoptimised kernel that is compiled with thunks. The demo's baseline is compiled
    without them, so "defended" takes its place.
    """
    return DEFENDED if baseline == BASELINE else baseline


def _text_ratio(outcome: Outcome, outcomes: Mapping[str, Outcome]) -> float | None:
    reference = outcomes.get(_text_reference(outcome.baseline))
    return outcome.text_bytes / reference.text_bytes if reference else None


def as_json(outcomes: Mapping[str, Outcome]) -> dict[str, object]:
    return {
        "method": METHOD,
        "summary": {name: _summary(outcome, outcomes) for name, outcome in outcomes.items()},
        "tests": {
            name: {suite: asdict(figures)["tests"] for suite, figures in outcome.suites.items()}
            for name, outcome in outcomes.items()
        },
        "sites": sites_as_json(outcomes),
    }


def sites_as_json(outcomes: Mapping[str, Outcome]) -> dict[str, object]:
    return {
        name: {suite: list(map(_site, sites)) for suite, sites in outcome.sites.items()}
        for name, outcome in outcomes.items()
        if outcome.sites
    }


def _summary(outcome: Outcome, outcomes: Mapping[str, Outcome]) -> dict[str, object]:
    suites = {
        suite: {key: value for key, value in asdict(figures).items() if key != "tests"}
        for suite, figures in outcome.suites.items()
    }
    return {
        **suites.pop("lmbench", {}),
        **{suite.replace("-", "_"): figures for suite, figures in suites.items()},
        "baseline": outcome.baseline,
        "text_bytes": outcome.text_bytes,
        "text": _text_ratio(outcome, outcomes),
        "link_seconds": outcome.link_seconds,
    }


def _site(named: NamedSite) -> dict[str, object]:
    # Readers that hold numbers as doubles would round an address.
    address = f"{named.site.address:#x}"
    return {
        **asdict(named.site),
        "address": address,
        "symbol": named.symbol,
        "source": named.source,
    }


def print_tables(outcomes: Mapping[str, Outcome]) -> None:
    for baseline in dict.fromkeys(outcome.baseline for outcome in outcomes.values()):
        show(_tables(baseline, {name: o for name, o in outcomes.items() if o.baseline == baseline}))


def _tables(baseline: str, outcomes: Mapping[str, Outcome]) -> Iterator[Table]:
    for suite in outcomes[baseline].suites:
        yield _suite_table(suite, baseline, outcomes)
    yield from site_tables(outcomes)
    yield _summary_table(baseline, outcomes)


def site_tables(outcomes: Mapping[str, Outcome]) -> Iterator[Table]:
    for name, outcome in outcomes.items():
        for suite, sites in outcome.sites.items():
            yield _site_table(f"{name}, {suite}: what is left (counted)", sites)


def _suite_table(suite: str, baseline: str, outcomes: Mapping[str, Outcome]) -> Table:
    others = {name: o.suites[suite].tests for name, o in outcomes.items() if name != baseline}
    headers = [f"{baseline}\nbranches", "\ninsns"]
    for name in others:
        headers += [f"{name}\nthunks", "\nresidual", "\ninsns"]
    table = new_table(f"{suite}, per operation (counted)", "\ntest", *map(number_column, headers))
    table.padding = 0  # Three kernels then fit in 80 columns.
    for test, stock in outcomes[baseline].suites[suite].tests.items():
        cells = [f"{stock.branches:.1f}", f"{stock.instructions:.0f}"]
        for figures in (tests[test] for tests in others.values()):
            ratio = figures.instructions / stock.instructions
            cells += [f"{figures.thunks:.1f}", f"{figures.residual:.1%}", f"{ratio:.2f}x"]
        table.add_row(test, *cells)
    return table


def _site_table(title: str, sites: list[NamedSite]) -> Table:
    place = Column("place", overflow="fold")
    table = new_table(title, number_column("residual"), place, "source", "why", "mostly in")
    for named in sites:
        site = named.site
        why = "switch miss" if site.switched else "no switch"
        table.add_row(f"{site.residual:.3%}", named.symbol, named.source, why, site.worst_test)
    return table


def _summary_table(baseline: str, outcomes: Mapping[str, Outcome]) -> Table:
    table = new_table("Summary (counted, not timed)", "", *map(number_column, outcomes))
    for suite in outcomes[baseline].suites:
        figures = [outcome.suites[suite] for outcome in outcomes.values()]
        table.add_row(f"{suite}: residual", *(f"{f.residual:.1%}" for f in figures))
        table.add_row(f"{suite}: instructions", *(f"{f.instructions:.2f}x" for f in figures))
        table.add_row(f"{suite}: bare branches", *(f"{f.bare:,}" for f in figures))
    table.add_row("text bytes", *(f"{outcome.text_bytes:,}" for outcome in outcomes.values()))
    if (reference := _text_reference(baseline)) in outcomes:
        ratios = (_text_ratio(outcome, outcomes) for outcome in outcomes.values())
        table.add_row(f"text against {reference}", *(f"{ratio:.2f}x" for ratio in ratios))
    seconds = (outcome.link_seconds for outcome in outcomes.values())
    table.add_row("link seconds (timed)", *("-" if s is None else f"{s:.0f}" for s in seconds))
    return table


def panels(outcomes: Mapping[str, Outcome]) -> list[Panel]:
    def series(figure: str) -> dict[str, dict[str, Bar]]:
        return {
            suite: {name: Bar(getattr(o.suites[suite], figure)) for name, o in outcomes.items()}
            for suite in next(iter(outcomes.values())).suites
        }

    return [
        Panel(f"residual; {METHOD}", series("residual")),
        Panel(f"instructions against the baseline; {METHOD}", series("instructions"), "{:.2f}x"),
    ]
