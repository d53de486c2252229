# SPDX-License-Identifier: GPL-2.0
"""pibe export: save what the running kernel has counted or sampled so far."""

import argparse
import os
import re
import sys
from pathlib import Path

from pibe.profiles import formats, inputs, llvm_sample, output
from pibe.sampling.options import add_kernel_options
from pibe.support.counters import Counters, Sampler, add_debugfs_option
from pibe.support.errors import PibeError
from pibe.support.usage import Subparsers, add_examples
from pibe_kbuild.dispatch import warn
from pibe_kbuild.profile import Profile, format_profile, parse_profile, warn_if_dropped

RESOLVING = "Resolving the samples"

_STILL_IN_KERNEL = (
    "the kernel still has the counts, so save them elsewhere with 'pibe export -o FILE'"
)
_COUNT = re.compile(rb"^[1-9]", re.MULTILINE)
_EXAMPLES = {
    "pibe export -o web.profile": "save the counters' edges, or else the sampler's",
    "pibe export --source sampler --vmlinux ~/linux/vmlinux -o web.profile": "name both",
    "pibe export --format llvm -o web.afdo": "save them for Clang's -fprofile-sample-use",
}


def save(content: bytes, origin: Path, destination: str) -> None:
    """Write the kernel's text as it is, unless a build would refuse it."""
    profile = parse_profile(content, str(origin))
    warn_if_dropped(profile)
    output.write(destination, content, _STILL_IN_KERNEL)
    _report(profile, "calls", destination)


def save_sampled(profile: Profile, destination: str) -> None:
    if profile.dropped:
        warn(
            f"{profile.dropped} events found no room while sampling, so some counts are too low; "
            "raise the sampler's sample_slots, or the collector's --slots, and sample again"
        )
    output.write(destination, format_profile(profile))
    _report(profile, "sampled calls", destination)


def _save_for_llvm(profile: Profile, destination: str) -> None:
    warn_if_dropped(profile)
    output.write(destination, llvm_sample.format_llvm_sample(profile))
    _report(profile, "calls", destination)


def _report(profile: Profile, unit: str, destination: str) -> None:
    if destination != output.STDOUT:
        edges, calls = len(profile.counts), sum(profile.counts.values())
        print(f"pibe: saved {calls:,} {unit} on {edges:,} edges to {destination}", file=sys.stderr)


def run(args: argparse.Namespace) -> int:
    is_named_for_llvm = formats.named_by(args.output) == formats.LLVM
    for_llvm = args.format == "llvm" if args.format else is_named_for_llvm
    written = formats.LLVM if for_llvm else formats.PROFILE
    output.check_writable(args.output, written, made_from=args.file)
    if args.file:
        if not for_llvm:
            raise PibeError(f"{args.file} is saved already; give --format llvm to translate it")
        _save_for_llvm(inputs.read_input(args.file), args.output)
        return 0

    counters = Counters(args.debugfs)
    samples = counters.edges_path.with_name("samples")
    if (args.source or _likely_source(counters, samples, args.vmlinux)) == "counters":
        edges = counters.read_edges()
        if for_llvm:
            _save_for_llvm(parse_profile(edges, str(counters.edges_path)), args.output)
        else:
            save(edges, counters.edges_path, args.output)
        return 0

    lines = Sampler(args.debugfs).read(samples.name).decode(errors="replace").splitlines()
    from pibe.sampling.sources import resolve_samples
    from pibe.support.progress import spinner

    with spinner(RESOLVING):
        profile = resolve_samples(lines, str(samples), args.vmlinux, args.modules)
    (_save_for_llvm if for_llvm else save_sampled)(profile, args.output)
    return 0


def _likely_source(counters: Counters, samples: Path, vmlinux: Path | None) -> str:
    """Choose between the counters and the sampler when the user has not.

    If the kernel has both, prefer the exact counts, unless only the samples can be meant.
    """
    if not os.access(samples, os.F_OK):
        return "counters"
    if not counters.edges_path.exists():
        return "sampler"
    is_wanted = vmlinux or not _COUNT.search(counters.read_edges())
    return "sampler" if is_wanted and _COUNT.search(counters.read(samples.name)) else "counters"


def add_output_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", metavar="FILE", required=True, help="the profile; - is standard output"
    )


def add_options(parser: argparse.ArgumentParser) -> None:
    add_output_option(parser)
    add_debugfs_option(parser)


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "export",
        help="save the running kernel's profile",
        description="Save what the running kernel has counted or sampled, and leave it as it is.",
    )
    parser.add_argument(
        "file", metavar="PROFILE", nargs="?", help="with --format llvm: read this, not the kernel"
    )
    add_options(parser)
    parser.add_argument(
        "--format",
        choices=("pibe", "llvm"),
        help="llvm is the sample profile of AutoFDO (default: pibe, unless FILE ends in .afdo)",
    )
    parser.add_argument(
        "--source",
        choices=("counters", "sampler"),
        help="for a kernel that has both (default: the counters, unless they are empty or "
        "--vmlinux is given)",
    )
    add_kernel_options(parser)
    add_examples(parser, _EXAMPLES)
    parser.set_defaults(run=run)
