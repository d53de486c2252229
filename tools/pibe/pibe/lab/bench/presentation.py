# SPDX-License-Identifier: GPL-2.0
"""Show a benchmark's results as --json and --chart ask."""

import argparse
import json
from collections.abc import Sequence
from typing import Protocol, TypeVar

from pibe.support.charts import Panel, write_chart

_Results_contra = TypeVar("_Results_contra", contravariant=True)


class Report(Protocol[_Results_contra]):
    """The module that formats one kind of results."""

    def as_json(self, results: _Results_contra, /) -> object: ...
    def print_tables(self, results: _Results_contra, /) -> None: ...
    def panels(self, results: _Results_contra, /) -> Sequence[Panel]: ...


_Results = TypeVar("_Results")


def present(report: Report[_Results], results: _Results, args: argparse.Namespace) -> None:
    if args.json:
        print(json.dumps(report.as_json(results), indent=2))
    else:
        report.print_tables(results)
    if args.chart:
        write_chart(args.chart, report.panels(results))
