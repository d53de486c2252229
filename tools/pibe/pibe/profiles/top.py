# SPDX-License-Identifier: GPL-2.0
"""pibe top: show where a profile's weight is."""

import argparse
from collections.abc import Mapping
from itertools import accumulate
from typing import Any

from pibe.profiles import inputs, listing
from pibe.support.usage import Subparsers, add_examples
from pibe_kbuild.profile import warn_if_dropped

_FIGURES = {"share": ".2%", "cumulative": ".2%", "count": ","}
# Rows are coloured at the same shares as in "perf report".
_COLOURS = {0.05: "red", 0.005: "green", 0: "none"}


def _colour(row: Mapping[str, Any]) -> str:
    return next(colour for least, colour in _COLOURS.items() if row["share"] >= least)


def run(args: argparse.Namespace) -> int:
    profile = inputs.read_input(args.file)
    warn_if_dropped(profile)
    summary = listing.summarize(profile)
    sums = listing.add_up(profile, args.columns, args.kind)
    hottest = listing.largest(sums, args.limit)
    rows = [
        {
            "count": sums[key],
            "share": sums[key] / summary["total"],
            "cumulative": so_far / summary["total"],
            **dict(zip(args.columns, key, strict=True)),
        }
        for key, so_far in zip(hottest, accumulate(sums[key] for key in hottest), strict=True)
    ]
    if args.json:
        listing.print_json({**summary, "rows": rows})
    else:
        heading = f"{len(rows):,} of {len(sums):,} rows; {listing.describe(summary)}"
        listing.print_table([heading], rows, _FIGURES, args.columns, _colour)
    return 0


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "top",
        help="show a profile's hottest calls",
        description="Show a profile's hottest edges, each with its share of the total count.",
    )
    parser.add_argument("file", metavar="FILE", nargs="?", default=inputs.STDIN, help=inputs.HELP)
    listing.add_options(parser)
    add_examples(
        parser,
        {
            "pibe top web.profile": "the hottest edges",
            "pibe top --kind indirect --sort callee -n 5 web.profile": (
                "the five hottest targets of indirect calls"
            ),
            "pibe top --json -n 0 < web.profile.gz": "every edge, for a script",
        },
    )
    parser.set_defaults(run=run)
