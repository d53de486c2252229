# SPDX-License-Identifier: GPL-2.0
"""What top and diff share: the options that choose rows, and printing those rows."""

import argparse
import heapq
import io
import json
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any

from pibe_kbuild.dispatch import printable
from pibe_kbuild.profile import KINDS, Edge, Profile

Key = tuple[str, ...]

_COLUMNS: dict[str, Callable[[Edge], str]] = {
    **{name: attrgetter(name) for name in Edge._fields},
    "file": lambda edge: edge.caller.rpartition(":")[0] or "[unknown]",
}
_WHOLE_EDGE = ("kind", "caller", "callee", "place")


def _column_names(text: str) -> Key:
    names = tuple(dict.fromkeys(text.split(",")))
    if not set(names) <= set(_COLUMNS):
        raise argparse.ArgumentTypeError(f"choose from {', '.join(_COLUMNS)}, joined by commas")
    return names


def _limit(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError("give a whole number, or 0 for all rows")
    return int(text)


def add_limit(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-n",
        "--limit",
        "--topn",
        metavar="N",
        type=_limit,
        default=20,
        help="how many rows to show; 0 shows all (default: %(default)s)",
    )


def add_options(parser: argparse.ArgumentParser) -> None:
    add_limit(parser)
    parser.add_argument(
        "-s",
        "--sort",
        metavar="KEY,...",
        dest="columns",
        type=_column_names,
        default=_WHOLE_EDGE,
        help=f"add up the edges that agree in these keys, as perf does: {', '.join(_COLUMNS)}",
    )
    parser.add_argument("--kind", choices=KINDS, help="list only calls of this kind")
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")


def add_up(profile: Profile, columns: Key, kind: str | None = None) -> Counter[Key]:
    counts = {edge: n for edge, n in profile.counts.items() if kind in (None, edge.kind)}
    keys = zip(*(map(_COLUMNS[name], counts) for name in columns), strict=True)
    sums: Counter[Key] = Counter()
    for key, count in zip(keys, counts.values(), strict=True):
        sums[key] = sums.get(key, 0) + count
    return sums


def largest(amounts: Mapping[Key, int], limit: int) -> list[Key]:
    """Return the keys of the largest amounts. Ties go by name, so the input's order never shows."""
    ranked = ((-abs(amount), key) for key, amount in amounts.items())
    return [key for _, key in heapq.nsmallest(limit or len(amounts), ranked)]


def summarize(profile: Profile) -> dict[str, Any]:
    return {
        "path": profile.path,
        "kernels": sorted(profile.kernels),
        "sources": sorted(profile.sources),
        "dropped": profile.dropped,
        "edges": len(profile.counts),
        "total": sum(profile.counts.values()),
    }


def describe(summary: Mapping[str, Any]) -> str:
    kernels, sources = (", ".join(summary[key]) or "unknown" for key in ("kernels", "sources"))
    return (
        f"total count {summary['total']:,} on {summary['edges']:,} edges "
        f"(kernel {kernels}; source {sources})"
    )


def print_json(report: Mapping[str, Any]) -> None:
    print(json.dumps(report, indent=2))


def print_table(
    heading: Iterable[str],
    rows: Sequence[Mapping[str, Any]],
    figures: Mapping[str, str],
    columns: Key,
    style: Callable[[Mapping[str, Any]], str],
) -> None:
    """Print each row's `figures`, which map to their formats, and then its names in `columns`."""
    from rich.console import Console
    from rich.style import Style

    # A rich.table.Table would cut names short, and takes a millisecond a row.
    from tabulate import tabulate

    cells = [
        [format(row[name], spec) for name, spec in figures.items()]
        + [printable(row[name]) for name in columns]
        for row in rows
    ]
    lines = tabulate(
        cells,
        headers=[name.replace("_", " ").capitalize() for name in (*figures, *columns)],
        tablefmt="plain",
        disable_numparse=True,
        colglobalalign="left",
        colalign=["right"] * len(figures) if rows else None,
    ).split("\n")
    console = Console()
    if sys.stdout.isatty() and console.color_system and not console.no_color:
        styles = map(Style.parse, ["bold", *map(style, rows)])
        lines = [each.render(line) for each, line in zip(styles, lines, strict=True)]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    print(*map(printable, heading), "", *lines, sep="\n")
