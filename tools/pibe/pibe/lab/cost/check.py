# SPDX-License-Identifier: GPL-2.0
"""Set the estimate of "pibe cost" against the times of "pibe bench --native"."""

import argparse
import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path

from pibe.cost import estimate
from pibe.cost.command import measure_prices
from pibe.cost.mitigations import Mitigations
from pibe.cost.prices import Prices
from pibe.lab.kernels import native
from pibe.lab.kernels.definitions import NATIVE_PROFILE
from pibe.lab.kernels.workspace import Workspace
from pibe.lab.workloads.user_mode import MIX
from pibe.profiles.inputs import read_input
from pibe.support.errors import PibeError
from pibe.support.progress import Steps
from pibe.support.tables import new_table, number_column, show
from pibe.support.usage import Subparsers
from pibe_kbuild.profile_file import check_size, read_stream

# The kernel that each scenario describes.
_KERNELS = {"defended": "defended", "pibe": "pibe", "pibe_at_best": "pibe"}


@dataclass(frozen=True)
class Timed:
    """The baseline's time for all the work in the profile, and each kernel's overhead on it."""

    baseline_ticks: float
    overheads: dict[str, float]


@dataclass(frozen=True)
class Row:
    workload: str
    scenario: str
    timed: float
    with_time: float
    """Estimated from the profile and the baseline's time."""
    without_time: float


def _training_length() -> int:
    driver = Path(native.__file__).with_name("um") / "driver.c"
    return int(re.findall(r"#define TRAINING_LENGTH\s+(\d+)", driver.read_text())[0])


def read_timed(path: Path) -> dict[str, Timed]:
    """Read the times of the native benchmark, and scale them to the work in its profile.

    Training runs each loop equally often, and the mix has the same operations in a shuffled order.
    """
    with path.open("rb") as file:
        content = read_stream(file)
    check_size(content, str(path), "name what 'pibe bench --native --json' printed")
    try:
        results = json.loads(content)
        loops = dict(results["baseline_ticks"])
        mix, total = loops.pop(MIX), sum(loops.values())
        weighted = {
            name: sum(results["tests"][name][test]["mean"] * loops[test] for test in loops) / total
            for name in _KERNELS.values()
        }
        mixed = {name: results["summary"][name]["mix"]["mean"] for name in _KERNELS.values()}
    except (ValueError, KeyError, TypeError) as error:
        raise PibeError(
            f"{path} is not what 'pibe bench --native --json' prints for the kernels defended "
            f"and pibe ({type(error).__name__}: {error})"
        ) from None
    length = _training_length()
    return {"loops": Timed(total * length, weighted), MIX: Timed(mix * len(loops) * length, mixed)}


def compare(events: estimate.Events, prices: Prices, timed: dict[str, Timed]) -> list[Row]:
    # User-Mode Linux has no mitigations of its own.
    none = Mitigations({})
    without_time = estimate.estimate(events, prices, none)
    rows = []
    for workload, times in timed.items():
        with_time = estimate.estimate(events, prices, none, times.baseline_ticks)
        for scenario, kernel in _KERNELS.items():
            estimates = with_time.overhead(scenario), without_time.overhead(scenario)
            rows.append(Row(workload, scenario, times.overheads[kernel], *estimates))
    return rows


def run(args: argparse.Namespace) -> int:
    timed = read_timed(args.results)
    events = estimate.count_events(read_input(args.profile))
    with Steps() as steps:
        prices = measure_prices(steps)
    if reason := estimate.why_impossible(prices):
        raise PibeError(f"there is no estimate to check: {reason}")
    rows = compare(events, prices, timed)
    if args.json:
        print(json.dumps([asdict(row) for row in rows], indent=2))
        return 0
    headers = map(number_column, ("timed", "given the time", "error", "profile alone", "error"))
    table = new_table("Overhead, and the estimate's error in kernel time", "", "", *headers)
    for row in rows:
        cells = [row.timed]
        for guess in (row.with_time, row.without_time):
            cells += [guess, (1 + guess) / (1 + row.timed) - 1]
        table.add_row(row.workload, row.scenario, *(f"{cell:+.1%}" for cell in cells))
    show([table])
    return 0


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("check", help=__doc__, description=__doc__)
    parser.add_argument("results", type=Path, help="from 'pibe bench --native --json' on this CPU")
    parser.add_argument(
        "--profile",
        default=str(Workspace.from_environment().root / NATIVE_PROFILE),
        help="the profile that those kernels were built from (default: %(default)s)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON, not a table")
    parser.set_defaults(run=run)
