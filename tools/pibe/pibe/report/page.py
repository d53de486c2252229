# SPDX-License-Identifier: GPL-2.0
"""Choose what is worth showing, and fill in the page."""

import heapq
import re
from collections.abc import Callable, Mapping
from typing import TypeVar

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from pibe import __version__
from pibe.image.exemptions import FILE as EXEMPTIONS_FILE
from pibe.report import graph
from pibe.report.figures import Figures, Tally
from pibe_kbuild.dispatch import printable

_DRAWN_EDGES = 50
_LISTED = 200
_WORD_BREAK = re.compile(r"(?<=[^_])_")

_Key = TypeVar("_Key", str, tuple[str, str])
_Value = TypeVar("_Value")


def render(figures: Figures) -> str:
    outcomes = Tally()
    for tally in figures.edges.values():
        for outcome, runs in tally.items():
            outcomes[outcome] += runs
    for function, thunks in figures.thunks.items():
        figures.subsystem(function).thunks += thunks.total

    edges = _largest(figures.edges, Tally.total)
    drawn = [edge for edge, _ in edges if edge[0] != edge[1]][:_DRAWN_EDGES]
    labels = {name: printable(name.rpartition(":")[2]) for edge in drawn for name in edge}
    return (
        _environment()
        .get_template("page.html")
        .render(
            figures=figures,
            kernel=figures.kernel,
            outcomes=outcomes,
            edges=edges,
            drawing=graph.draw(drawn, labels),
            drawn_edges=len(drawn),
            drawn_runs=sum(figures.edges[edge].total() for edge in drawn),
            thunks=_largest(figures.thunks, lambda thunks: thunks.total),
            thunk_runs=sum(thunks.total for thunks in figures.thunks.values()),
            subsystems=_largest(figures.subsystems, lambda s: s.size if figures.kernel else s.runs),
            exemptions_file=EXEMPTIONS_FILE,
            version=__version__,
        )
    )


def _largest(
    items: Mapping[_Key, _Value], amount: Callable[[_Value], float]
) -> list[tuple[_Key, _Value]]:
    """Return the largest items. Ties go by name, so the input's order never shows."""
    return heapq.nsmallest(_LISTED, items.items(), key=lambda item: (-amount(item[1]), item[0]))


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "printable": printable,
        "breakable": lambda name: Markup("_<wbr>").join(_WORD_BREAK.split(name)),
        "number": "{:,.0f}".format,
        "kib": lambda size, sign="": f"{size / 1024:{sign},.0f}",
        "share": lambda part, whole, digits=1: f"{part / whole if whole else 0:.{digits}%}",
    }
    return environment
