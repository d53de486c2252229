# SPDX-License-Identifier: GPL-2.0
"""The common look of the tables that "pibe cost" and the benchmarks print."""

from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Column, Table


def new_table(title: str, *columns: str | Column) -> Table:
    return Table(
        *columns,
        title=title,
        title_justify="left",
        box=box.SIMPLE_HEAD,
        padding=(0, 0, 0, 1),
        pad_edge=False,
    )


def number_column(header: str) -> Column:
    return Column(header, justify="right")


def show(tables: Iterable[Table]) -> None:
    console = Console(markup=False, highlight=False)
    if not console.is_terminal:
        # A file has no right margin, and names must not be cut short.
        console.width = 1000
    for table in tables:
        console.print(table)
