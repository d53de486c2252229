# SPDX-License-Identifier: GPL-2.0
"""pibe diff: show how weight has moved between two profiles."""

import argparse
from collections.abc import Iterator, Mapping
from typing import Any

from pibe.profiles import inputs, listing
from pibe.support.usage import Subparsers, add_examples
from pibe_kbuild.profile import Profile, overlap, warn_if_dropped

_FIGURES = {"delta": "+.2%", "old_share": ".2%", "new_share": ".2%"}
_FUNCTIONS = ("caller", "callee")


def _summarize(profile: Profile, other: Profile) -> dict[str, Any]:
    summary = listing.summarize(profile)
    unique = [count for edge, count in profile.counts.items() if edge not in other.counts]
    return {**summary, "unique_edges": len(unique), "unique_share": sum(unique) / summary["total"]}


def _heading(report: Mapping[str, Any]) -> Iterator[str]:
    yield (
        f"Overlap: {report['overlap']:.2%} "
        f"({report['function_overlap']:.2%} by caller and callee alone)"
    )
    for side in ("old", "new"):
        summary = report[side]
        yield f"{side.capitalize()}: {listing.describe(summary)}"
        yield (
            f"     {summary['unique_edges']:,} edges, with {summary['unique_share']:.2%} "
            f"of the count, are only in {summary['path']}"
        )


def _rows(old: Profile, new: Profile, args: argparse.Namespace) -> list[dict[str, Any]]:
    """Compare shares, since counts depend on a recording's length and source."""
    old_total, new_total = sum(old.counts.values()), sum(new.counts.values())
    before, after = (listing.add_up(each, args.columns, args.kind) for each in (old, new))
    # Over the denominator old_total * new_total, equal shares give exactly zero.
    changes = {
        key: change
        for key in before.keys() | after.keys()
        if (change := after.get(key, 0) * old_total - before.get(key, 0) * new_total)
    }
    return [
        {
            "delta": changes[key] / (old_total * new_total),
            "old_share": before[key] / old_total,
            "new_share": after[key] / new_total,
            "old_count": before[key],
            "new_count": after[key],
            **dict(zip(args.columns, key, strict=True)),
        }
        for key in listing.largest(changes, args.limit)
    ]


def _colour(row: Mapping[str, Any]) -> str:
    return "red" if row["delta"] > 0 else "green"


def run(args: argparse.Namespace) -> int:
    inputs.check_stdin_once([args.old, args.new])
    old, new = inputs.read_input(args.old), inputs.read_input(args.new)
    warn_if_dropped(old)
    warn_if_dropped(new)
    rows = _rows(old, new, args)
    report = {
        "overlap": overlap(old.counts, new.counts),
        "function_overlap": overlap(*(listing.add_up(each, _FUNCTIONS) for each in (old, new))),
        "old": _summarize(old, new),
        "new": _summarize(new, old),
        "rows": rows,
    }
    if args.json:
        listing.print_json(report)
    else:
        listing.print_table(_heading(report), rows, _FIGURES, args.columns, _colour)
    return 0


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "diff",
        aliases=["overlap"],
        help="compare two profiles",
        description="Show how much weight two profiles share, and the edges whose share has "
        "changed most. The recordings may differ in length and in source.",
    )
    parser.add_argument("old", metavar="OLD", help=inputs.HELP)
    parser.add_argument("new", metavar="NEW", help="the profile to compare it with")
    listing.add_options(parser)
    add_examples(
        parser,
        {
            "pibe diff march.profile april.profile": "has the workload drifted?",
            "pibe diff --sort caller,callee 6.12.1.profile 6.12.90.profile": (
                "ignore calls that have only moved within their function"
            ),
            "pibe diff --json old.profile new.profile | jq -e '.overlap > 0.9'": (
                "fail a CI job when the profile is stale"
            ),
        },
    )
    parser.set_defaults(run=run)
