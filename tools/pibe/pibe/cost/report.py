# SPDX-License-Identifier: GPL-2.0
"""Present the costs as tables, as JSON or as a chart."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass

from rich.table import Table

from pibe.cost.attribution import Attribution
from pibe.cost.estimate import CYCLES_PER_CALL, SCENARIOS, Estimate
from pibe.cost.mitigations import SYSFS, Mitigations
from pibe.cost.operations import OPERATIONS, STOCK_THUNKS
from pibe.cost.prices import Prices
from pibe.support.charts import Bar, Panel
from pibe.support.tables import new_table, number_column, show

_TIMED = "timed in user space, but for what the module pibe_cost times"
_MODELLED = "modelled from the profile's counts and the timed costs"


@dataclass(frozen=True)
class Report:
    cpu: str
    kernel: str
    mitigations: Mitigations
    prices: Prices
    estimate: Estimate | None
    attribution: Attribution | None
    not_measured: dict[str, str]
    """For each operation or part of the report that was not measured, the reason."""

    def users(self, operation: str) -> list[str]:
        on = self.mitigations.on
        return [name for name in on if operation in self.mitigations.operations(name)]

    def shown(self) -> list[str]:
        """Return the operations to show.

        A stock thunk that this kernel does not use is shown alone, and not combined with others.
        """
        unused = tuple(stock for stock in STOCK_THUNKS if stock != self.mitigations.stock_thunk)
        alone = [f"{stock}return" for stock in unused]
        return [n for n in self.prices.measured if n in alone or not n.startswith(unused)]


def as_json(report: Report) -> dict[str, object]:
    mitigations, prices = report.mitigations, report.prices
    return {
        "method": _TIMED,
        "cpu": report.cpu,
        "kernel": report.kernel,
        "ticks_per": prices.units,
        "mitigations": {
            name: {
                "state": state,
                "on": mitigations.is_on(name),
                "runs": mitigations.operations(name),
            }
            for name, state in mitigations.states.items()
        },
        "costs": {
            name: {
                **asdict(OPERATIONS[name]),
                **asdict(price),
                "nanoseconds": prices.nanoseconds(price.ticks),
            }
            for name, price in prices.measured.items()
        },
        "not_measured": report.not_measured,
        "estimate": report.estimate and _estimate_json(report.estimate),
        "attribution": report.attribution and _attribution_json(report.attribution),
    }


def _estimate_json(estimate: Estimate) -> dict[str, object]:
    return {
        "method": _MODELLED,
        "overhead": {scenario: estimate.overhead(scenario) for scenario in SCENARIOS},
        **asdict(estimate),
    }


def _attribution_json(attribution: Attribution) -> dict[str, object]:
    return {**asdict(attribution), "guest": attribution.guest.states}


def print_tables(report: Report) -> None:
    show(table for table in _tables(report) if table.row_count)


def _tables(report: Report) -> Iterator[Table]:
    yield _mitigation_table(report)
    yield _cost_table(report)
    reasons = dict(report.not_measured)
    if report.estimate:
        yield _estimate_table(report.estimate)
    if report.attribution:
        yield _attribution_table(report.attribution)
        reasons |= {f"share of {n}": why for n, why in report.attribution.not_measured.items()}

    missing = new_table("Not measured", "what", "why")
    for reason in dict.fromkeys(reasons.values()):
        missing.add_row(", ".join(name for name in reasons if reasons[name] == reason), reason)
    yield missing


def _add_caption(table: Table, *sentences: str) -> None:
    table.caption, table.caption_justify = " ".join(filter(None, sentences)), "left"


def _mitigation_table(report: Report) -> Table:
    states, on = report.mitigations.states, report.mitigations.on
    table = new_table(f"Mitigations of Linux {report.kernel}", "name", "state")
    for name, state in states.items():
        if state != "Not affected":
            table.add_row(name, state, style=None if name in on else "dim")
    if not states:
        table.add_row("unknown", f"{SYSFS} is missing or empty")
    elif not table.row_count:
        table.add_row("none", "The CPU is not affected")
    return table


def _cost_table(report: Report) -> Table:
    headers = map(number_column, ("ticks", "95% interval", "ns"))
    table = new_table(f"Timed on {report.cpu}", "operation", *headers, "run for")
    for name in report.shown():
        price, operation = report.prices.measured[name], OPERATIONS[name]
        number = "{:+.1f}" if operation.over else "{:.1f}"
        table.add_row(
            operation.description,
            number.format(price.ticks),
            "{:.1f} to {:.1f}".format(*price.interval) if price.interval else "-",
            number.format(report.prices.nanoseconds(price.ticks)),
            ", ".join(report.users(name)),
        )
    if table.row_count:
        _add_caption(table, "A number with a sign is what protection adds to the bare operation.")
    return table


def _estimate_table(estimate: Estimate) -> Table:
    headers = map(number_column, ("branches", "boundary", "overhead", "against running"))
    title = "Kernel time over an unprotected kernel (modelled from the profile)"
    table = new_table(title, "kernel", *headers)
    for scenario, description in SCENARIOS.items():
        figures = (
            *(estimate.branches[scenario], estimate.boundary),
            *(estimate.overhead(scenario), estimate.against_running(scenario)),
        )
        table.add_row(description, *(f"{figure:+.0%}" for figure in figures))
    assumed = (
        f"It assumes {CYCLES_PER_CALL} cycles of work for each call, as with warm caches; slower "
        "work has less overhead. --kernel-seconds gives the real time."
    )
    left_out = f"It leaves out {', '.join(estimate.left_out)}, for want of a price or a count."
    _add_caption(
        table,
        "The boundary is what runs at system calls and task switches.",
        assumed if estimate.time_is_assumed else "",
        left_out if estimate.left_out else "",
    )
    return table


def _attribution_table(attribution: Attribution) -> Table:
    headers = map(number_column, ("adds", "95% interval", "share"))
    table = new_table(f"Each mitigation: {attribution.method}", "name", *headers, "also changes")
    for name, share in attribution.shares.items():
        interval = share.added.interval
        table.add_row(
            name,
            f"{share.added.mean:+.1%}",
            "{:+.1%} to {:+.1%}".format(*interval) if interval else "-",
            "-" if share.share is None else f"{share.share:.0%}",
            ", ".join(share.also_changes),
        )
    if not any(share.added.interval for share in attribution.shares.values()):
        _add_caption(table, "These are not times: a slow instruction, such as verw, counts as one.")
    return table


def chart_panels(report: Report) -> list[Panel]:
    prices = {OPERATIONS[name].description: report.prices.measured[name] for name in report.shown()}
    bars = {row: Bar(price.ticks, price.interval) for row, price in prices.items()}
    # Branches get a panel of their own, since their bars would vanish beside a system call's.
    branches = {
        row: bar for row, bar in bars.items() if row.startswith(("return:", "indirect call:"))
    }
    others = {row: bar for row, bar in bars.items() if row not in branches}
    panels = [
        Panel("ticks over the bare branch (timed)", {"": branches}, "{:.1f}"),
        Panel("ticks (timed)", {"": others}, "{:.1f}"),
    ]
    if estimate := report.estimate:
        overheads = {text.strip(): Bar(estimate.overhead(s)) for s, text in SCENARIOS.items()}
        panels.append(Panel("overhead in kernel time (modelled)", {"": overheads}, "{:+.0%}"))
    if attribution := report.attribution:
        shares = {n: Bar(s.added.mean, s.added.interval) for n, s in attribution.shares.items()}
        panels.append(Panel(attribution.method.partition(" on ")[0], {"": shares}, "{:+.1%}"))
    return [panel for panel in panels if panel.rows]
