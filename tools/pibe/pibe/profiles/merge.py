# SPDX-License-Identifier: GPL-2.0
"""pibe merge: make one profile of many."""

import argparse
import codecs
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, get_args

from pibe.profiles import inputs, output
from pibe.profiles.merger import Merger, Normalize
from pibe.support.errors import PibeError
from pibe.support.usage import Subparsers, add_examples
from pibe_kbuild.dispatch import tell, warn
from pibe_kbuild.profile import Profile, format_profile, warn_if_dropped
from pibe_kbuild.profile_file import check_size

_LIST_FORM = "list one [WEIGHT,]FILE a line"


class Input(NamedTuple):
    name: str
    weight: int = 1


def _weighted_input(text: str) -> Input:
    match = re.fullmatch(r"([1-9][0-9]{0,18}),(.+)", text, re.DOTALL)
    if not match:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not WEIGHT,FILE with a whole weight of 1 or more, such as 3,web.profile"
        )
    return Input(match[2], int(match[1]))


def _listed_inputs(list_name: str) -> Iterator[Input]:
    shown = inputs.display_name(list_name)
    if list_name != inputs.STDIN and not Path(list_name).exists():
        raise PibeError(f"{shown}: no such list of profiles; check the path")
    content = inputs.read_bytes(list_name)
    check_size(content, shown, _LIST_FORM)
    for number, raw_line in enumerate(content.removeprefix(codecs.BOM_UTF8).splitlines(), 1):
        line = os.fsdecode(raw_line).strip()
        if "\0" in line:
            raise PibeError(f"{shown}:{number}: this is not text; {_LIST_FORM}")
        if line and not line.startswith("#"):
            try:
                yield _weighted_input(line) if "," in line else Input(line)
            except argparse.ArgumentTypeError as error:
                raise PibeError(f"{shown}:{number}: {error}") from None


def _gather(args: argparse.Namespace) -> list[Input]:
    files = [*args.files, *args.weighted_input]
    for list_name in args.input_files:
        files += _listed_inputs(list_name)
    inputs.check_stdin_once([*args.input_files, *(file.name for file in files)])
    if not files:
        raise PibeError("there is nothing to merge; run 'pibe merge -o OUT FILE...'")
    return files


def _add_all(merger: Merger, files: list[Input], *, skip_bad: bool) -> None:
    from pibe.support.progress import with_bar

    for name, weight in with_bar(files, "Merging"):
        try:
            merger.add(inputs.read_bytes(name), inputs.display_name(name), weight)
        except PibeError as error:
            if not skip_bad:
                raise
            warn(f"left out {error}")
    if not merger.files:
        raise PibeError("none of the profiles could be read; see the warnings above")


def _describe_mixture(merger: Merger, profile: Profile, normalize: Normalize) -> None:
    shares = merger.shares()
    if len(shares) > 1:
        listed = ", ".join(f"{source} {share:.1%}" for source, share in shares.items())
        tell(f"weight by source, with --normalize={normalize}: {listed}")
    if len(profile.kernels) > 1:
        first, *_, last = sorted(profile.kernels)
        warn(
            f"the profiles are of {len(profile.kernels)} kernel releases, such as {first} and "
            f"{last}; a call that has moved within its function stays a separate edge for each"
        )


def _merge(files: list[Input], args: argparse.Namespace) -> tuple[Profile, int]:
    """Return the result and how many files it holds. The merger's memory is free after this."""
    merger = Merger(args.normalize)
    _add_all(merger, files, skip_bad=args.failure_mode == "all")
    profile = merger.result()
    profile.path = "the merged profile"
    _describe_mixture(merger, profile, args.normalize)
    return profile, merger.files


def run(args: argparse.Namespace) -> int:
    output.check_writable(args.output)
    files = _gather(args)
    profile, merged = _merge(files, args)
    content = format_profile(profile)
    check_size(content, profile.path)
    warn_if_dropped(profile)
    output.write(args.output, content)
    if args.output != output.STDOUT:
        tell(
            f"merged {merged:,} of {len(files):,} files: "
            f"{len(profile.counts):,} edges in {args.output}"
        )
    return 0


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "merge",
        help="make one profile of many",
        description="Add up the counts of profiles. Counters and samples are in different units, "
        "so if the profiles have several sources, each source is first scaled to the same total.",
    )
    parser.add_argument("files", metavar="FILE", nargs="*", type=Input, help=inputs.HELP)
    # llvm-profdata's manual writes its long options with one dash.
    parser.add_argument(
        "-o",
        "--output",
        "-output",
        metavar="OUT",
        required=True,
        help="the result, in gzip if it ends in .gz; - is standard output",
    )
    parser.add_argument(
        "--weighted-input",
        "-weighted-input",
        metavar="WEIGHT,FILE",
        action="append",
        default=[],
        type=_weighted_input,
        help="a profile whose counts are multiplied by WEIGHT; may be repeated",
    )
    parser.add_argument(
        "-f",
        "--input-files",
        "-input-files",
        metavar="LIST",
        action="append",
        default=[],
        help="a file with one [WEIGHT,]FILE on each line",
    )
    parser.add_argument(
        "--normalize",
        choices=get_args(Normalize),
        default="source",
        help="what is scaled to the same total before the weights apply (default: %(default)s)",
    )
    parser.add_argument(
        "--failure-mode",
        "-failure-mode",
        choices=("any", "all"),
        default="any",
        help="fail if any profile is bad (the default), or leave bad ones out unless all are",
    )
    add_examples(
        parser,
        {
            "pibe merge -o fleet.profile hosts/*.profile.gz": "add up a fleet",
            "pibe merge -o both.profile --weighted-input=3,web.profile db.profile": (
                "count one workload three times"
            ),
            "pibe merge -o both.profile --normalize=file day.profile minute.profile": (
                "let a short recording count as much as a long one"
            ),
        },
    )
    parser.set_defaults(run=run)
