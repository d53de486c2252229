# SPDX-License-Identifier: GPL-2.0
"""Present the paper's evaluation as tables, as JSON or as a chart."""

from collections.abc import Sequence
from dataclasses import asdict

from rich.table import Table

from pibe.lab.bench.intervals import Interval
from pibe.lab.bench.paper.sections import Figure, Section, Value
from pibe.support.charts import Bar, Panel
from pibe.support.host_cpu import describe_cpu
from pibe.support.tables import new_table, number_column, show


def _method() -> str:
    return (
        f"Times are from User-Mode Linux on {describe_cpu()}, with 95% intervals. "
        "Counts are of the x86 kernels, under QEMU's emulator."
    )


def as_json(sections: Sequence[Section]) -> dict[str, object]:
    def plain(value: Value) -> object:
        return asdict(value) if isinstance(value, Interval) else value

    tables = {
        section.key: {
            row: {figure.key: plain(figure.values[row]) for figure in section.figures}
            for row in section.figures[0].values
        }
        for section in sections
    }
    return {"method": _method(), **tables}


def _cell(figure: Figure, row: str) -> str:
    value = figure.values[row]
    if isinstance(value, Interval):
        return value.percent()
    return "-" if value is None else figure.number_format.format(value)


def _table(section: Section) -> Table:
    table = new_table(section.title, "", *(number_column(f.heading) for f in section.figures))
    for row in section.figures[0].values:
        table.add_row(row, *(_cell(figure, row) for figure in section.figures))
    return table


def print_tables(sections: Sequence[Section]) -> None:
    show(map(_table, sections))
    print(f"{_method()}\nA dash was not measured. The numbers of the tables are the paper's.")


def panels(sections: Sequence[Section]) -> list[Panel]:
    def bars(figure: Figure) -> dict[str, Bar]:
        return {
            row: value.bar if isinstance(value, Interval) else Bar(value)
            for row, value in figure.values.items()
            if value is not None
        }

    return [
        Panel(f"{section.title}: {figure.heading}", {"": bars(figure)}, figure.number_format)
        for section in sections
        for figure in section.figures
        if figure.charted and bars(figure)
    ]
