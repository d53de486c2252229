# SPDX-License-Identifier: GPL-2.0
"""python -m pibe.bench.lbr: measure the accuracy and the cost of profiles from branch records."""

import argparse
import sys

from pibe.lab.bench.lbr import accuracy, speed
from pibe.lab.kernels.workspace import Workspace
from pibe.lab.workloads.lbr import training
from pibe.support import tables
from pibe.support.usage import Subparsers
from pibe_kbuild.dispatch import dispatch
from pibe_kbuild.profile import read_profile

_DEPTHS = (16, 32)


def _accuracy(args: argparse.Namespace) -> int:
    workspace = Workspace.from_environment()
    exact = read_profile(workspace.profile).counts
    counting = workspace.existing_kernel("profile")
    numbers = map(tables.number_column, ("Depth", "Windows", "Countable", "Strict"))
    table = tables.new_table("Weight shared with the counters", "Kernel", "Period in", *numbers)
    for name in args.kernels:
        kernel = workspace.existing_kernel(name)
        for event, records in training.record(kernel).items():
            for depth in _DEPTHS:
                sampled = training.resolve(kernel, records[:, :depth]).counts
                strict, countable = accuracy.compare(sampled, exact, counting)
                counts = (f"{depth}", f"{len(records):,}")
                table.add_row(name, event, *counts, f"{countable:.1%}", f"{strict:.1%}")
    tables.show([table])
    return 0


def _speed(args: argparse.Namespace) -> int:
    numbers = map(tables.number_column, ("Records", "Depth", "CPU seconds", "Peak MiB"))
    table = tables.new_table("The cost of pibe import", "Kernel", "Input", *numbers)
    for name in args.kernels:
        for cost in speed.measure(Workspace.from_environment().existing_kernel(name)):
            sizes = (f"{cost.records:,}", f"{cost.depth}")
            table.add_row(
                name, cost.form, *sizes, f"{cost.cpu_seconds:.1f}", f"{cost.peak_mib:.0f}"
            )
    tables.show([table])
    return 0


def add_parser(subparsers: Subparsers) -> None:
    for name, run, purpose in (
        ("accuracy", _accuracy, "compare sampled profiles of the training run with the demo's"),
        ("speed", _speed, "measure the time and memory of pibe import"),
    ):
        parser = subparsers.add_parser(name, help=purpose)
        parser.add_argument("kernels", metavar="KERNEL", nargs="*", default=["defended", "pibe"])
        parser.set_defaults(run=run)


if __name__ == "__main__":
    usage = argparse.ArgumentParser(
        prog="python -m pibe.bench.lbr", description="Sample the kernels that 'pibe demo' built."
    )
    sys.exit(dispatch(usage, [__name__], None))
