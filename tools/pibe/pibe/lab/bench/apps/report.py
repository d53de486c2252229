# SPDX-License-Identifier: GPL-2.0
"""Present each kernel's counts on the real programs. Each program is one suite of an Outcome."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass
from statistics import fmean, geometric_mean

from rich.table import Table

from pibe.lab.bench.comparison import Outcome
from pibe.lab.bench.figures import SuiteFigures
from pibe.lab.bench.report import METHOD, site_tables, sites_as_json
from pibe.lab.kernels.definitions import CROSS_TRAINED
from pibe.lab.workloads.apps.programs import PROGRAMS
from pibe.support.charts import Bar, Panel
from pibe.support.tables import new_table, number_column, show

PEERS = ("paper", "call-switches", "llvm-pgo")

Outcomes = Mapping[str, Outcome]


@dataclass(frozen=True)
class Summary:
    residual: float
    """The mean over the programs."""
    instructions: float
    """The ratio of its instructions to the baseline's, as a geometric mean over the programs."""
    bare: int
    trained_on: str | None
    """The program that it was trained on, if it was trained on only one."""
    residual_on_others: float | None
    baseline: str
    text_bytes: int


def summarize(name: str, outcome: Outcome) -> Summary:
    programs, trained_on = outcome.suites, CROSS_TRAINED.get(name)
    others = [figures.residual for program, figures in programs.items() if program != trained_on]
    return Summary(
        residual=fmean(figures.residual for figures in programs.values()),
        instructions=geometric_mean(figures.instructions for figures in programs.values()),
        bare=sum(figures.bare for figures in programs.values()),
        trained_on=trained_on,
        residual_on_others=fmean(others) if trained_on else None,
        baseline=outcome.baseline,
        text_bytes=outcome.text_bytes,
    )


def _thunks(figures: SuiteFigures) -> float:
    return fmean(test.thunks for test in figures.tests.values())


def against_best_peer(outcomes: Outcomes) -> dict[str, float]:
    """For each program, divide pibe's thunks by those of the peer that entered the fewest."""
    peers = [outcomes[name] for name in PEERS if name in outcomes]
    if not peers or "pibe" not in outcomes:
        return {}
    return {
        program: _thunks(figures) / min(_thunks(peer.suites[program]) for peer in peers)
        for program, figures in outcomes["pibe"].suites.items()
    }


def as_json(outcomes: Outcomes) -> dict[str, object]:
    return {
        "method": METHOD,
        "summary": {name: asdict(summarize(name, each)) for name, each in outcomes.items()},
        "programs": {
            name: {
                program: {"thunks": _thunks(figures), **asdict(figures)}
                for program, figures in outcome.suites.items()
            }
            for name, outcome in outcomes.items()
        },
        "units": {name: program.unit for name, program in PROGRAMS.items()},
        "against_best_peer": against_best_peer(outcomes),
        "sites": sites_as_json(outcomes),
    }


def print_tables(outcomes: Outcomes) -> None:
    show([*site_tables(outcomes), *_tables(outcomes)])


def _table(title: str, outcomes: Outcomes, cell: Callable[[SuiteFigures], str]) -> Table:
    table = new_table(f"{title} (counted)", "", *map(number_column, outcomes))
    for program in PROGRAMS:
        table.add_row(program, *(cell(outcome.suites[program]) for outcome in outcomes.values()))
    table.add_section()
    return table


def _tables(outcomes: Outcomes) -> Iterator[Table]:
    summaries = [summarize(name, outcome) for name, outcome in outcomes.items()]

    table = _table("Thunks per unit of work", outcomes, lambda each: f"{_thunks(each):.1f}")
    if ratios := against_best_peer(outcomes):
        worst = max(ratios, key=ratios.__getitem__)
        table.caption = f"pibe: at most {ratios[worst]:.1%} of the best peer's ({worst})"
        table.caption_justify = "left"
    yield table

    table = _table("Kernel instructions", outcomes, lambda each: f"{each.instructions:.3f}x")
    table.add_row("geometric mean", *(f"{each.instructions:.3f}x" for each in summaries))
    yield table

    table = _table("Residual", outcomes, lambda each: f"{each.residual:.2%}")
    table.add_row("mean", *(f"{each.residual:.2%}" for each in summaries))
    if any(each.trained_on for each in summaries):
        others = (each.residual_on_others for each in summaries)
        table.add_row("mean, untrained", *("-" if r is None else f"{r:.2%}" for r in others))
    yield table


def panels(outcomes: Outcomes) -> list[Panel]:
    def series(figure: str) -> dict[str, dict[str, Bar]]:
        return {
            name: {program: Bar(getattr(each, figure)) for program, each in outcome.suites.items()}
            for name, outcome in outcomes.items()
            if name != outcome.baseline
        }

    return [
        Panel(f"residual; {METHOD}", series("residual")),
        Panel(f"instructions against the baseline; {METHOD}", series("instructions"), "{:.2f}x"),
    ]
