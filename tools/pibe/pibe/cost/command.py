# SPDX-License-Identifier: GPL-2.0
"""Carry out "pibe cost": check the options, take the measurements, and print the report."""

import argparse
import json
import os
import shlex

from pibe.cost import estimate, prices, privileged, report, timing
from pibe.cost.mitigations import Mitigations
from pibe.profiles.inputs import read_input
from pibe.support.charts import check_chart_path, write_chart
from pibe.support.errors import PibeError
from pibe.support.host_cpu import describe_cpu
from pibe.support.progress import Steps
from pibe_kbuild.dispatch import warn
from pibe_kbuild.profile import warn_if_dropped

# Options that mean nothing without another.
_NEEDS = {
    "kernel_seconds": "profile",
    **dict.fromkeys(("cpu", "kernel", "no_build", "rounds"), "attribute"),
}


def measure_prices(steps: Steps) -> prices.Prices:
    if (machine := os.uname().machine) != "x86_64":
        raise PibeError(f"this machine is {machine}; run this on the x86-64 machine in question")
    with steps.step("Timing") as show:
        return prices.from_rounds(timing.time_probes(show), privileged.read_results())


def _check_options(args: argparse.Namespace) -> None:
    for option, needed in _NEEDS.items():
        if getattr(args, option) and not getattr(args, needed):
            raise PibeError(f"--{option.replace('_', '-')} needs --{needed}; add that too")
    if args.write_module and (args.json or args.chart or args.profile or args.attribute):
        raise PibeError("--write-module measures nothing; give it no other option")
    check_chart_path(args.chart)


def _write_module(args: argparse.Namespace) -> None:
    privileged.write_source(args.write_module)
    directory = shlex.quote(str(args.write_module.absolute()))
    print(
        "# To add CR3 switches, IBPB and IBRS to the costs:",
        f"make -C /lib/modules/$(uname -r)/build M={directory} modules",
        f"sudo insmod {directory}/pibe_cost.ko",
        "pibe cost",
        "sudo rmmod pibe_cost",
        sep="\n",
    )


def _read_events(args: argparse.Namespace) -> estimate.Events:
    profile = read_input(args.profile)
    warn_if_dropped(profile)
    if args.kernel_seconds:
        estimate.check_has_scale(profile)
    return estimate.count_events(profile)


def run(args: argparse.Namespace) -> int:
    _check_options(args)
    if args.write_module:
        _write_module(args)
        return 0
    events = _read_events(args) if args.profile else None
    mitigations = Mitigations.of_running_kernel()

    with Steps() as steps:
        measured = measure_prices(steps)
        not_measured = dict(measured.not_measured)
        estimated = None
        if events and (reason := estimate.why_impossible(measured)):
            not_measured["estimate"] = reason
        elif events:
            ticks = args.kernel_seconds and args.kernel_seconds * measured.units["second"]
            estimated = estimate.estimate(events, measured, mitigations, ticks)
        shares = (
            args.find_shares(args, mitigations, steps, not_measured) if args.attribute else None
        )

    results = report.Report(
        describe_cpu(), os.uname().release, mitigations, measured, estimated, shares, not_measured
    )
    if args.json:
        print(json.dumps(report.as_json(results), indent=2))
    else:
        report.print_tables(results)
    if args.chart and (panels := report.chart_panels(results)):
        write_chart(args.chart, panels)
    elif args.chart:
        warn(f"nothing was measured, so {args.chart} is not drawn")
    return 0
