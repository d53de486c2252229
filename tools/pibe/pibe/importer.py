# SPDX-License-Identifier: GPL-2.0
"""pibe import: make a profile from samples that were taken elsewhere."""

import argparse
import gc
import sys
from pathlib import Path

from pibe import export
from pibe.profiles import inputs, output
from pibe.sampling.options import PERF_RECORD, add_kernel_options
from pibe.support.errors import PibeError
from pibe.support.usage import Subparsers, add_examples

_ALLOCATIONS_PER_COLLECTION = 500_000
_EXAMPLES = {
    **{f"{line} -- sleep 60": f"sample on {vendor}" for vendor, line in PERF_RECORD.items()},
    "pibe import perf.data --vmlinux vmlinux -o web.profile": "make a profile of that",
    "perf script -F brstack | pibe import - --vmlinux vmlinux -o web.profile": "the same, as text",
    "pibe import web.samples --vmlinux vmlinux -o web.profile": "a copy of debugfs's pibe/samples",
}


def run(args: argparse.Namespace) -> int:
    from pibe.sampling import sources
    from pibe.support.progress import spinner

    # Records come by the million and form no reference cycles, so collect garbage less often.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    output.check_writable(args.output, made_from=args.file)
    if args.file != inputs.STDIN:
        with spinner(export.RESOLVING):
            profile = sources.resolve_file(Path(args.file), args.vmlinux, args.modules)
    elif sys.stdin is None or sys.stdin.isatty():
        raise PibeError("nothing is piped to standard input; name a file, or pipe one in")
    else:
        name = inputs.display_name(args.file)
        with spinner(export.RESOLVING):
            profile = sources.resolve_stream(sys.stdin.buffer, name, args.vmlinux, args.modules)
    export.save_sampled(profile, args.output)
    return 0


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "import",
        help="make a profile from perf's branch records, or from saved samples",
        description="Resolve sampled branches to the call sites that the counters would count. "
        "The sampled kernel needs no part of PIBE, only line tables in its vmlinux.",
    )
    parser.add_argument(
        "file",
        metavar="FILE",
        help="perf.data, the text of 'perf script -F brstack', or a copy of debugfs's "
        "pibe/samples; plain or in gzip; - is standard input",
    )
    export.add_output_option(parser)
    add_kernel_options(parser)
    add_examples(parser, _EXAMPLES)
    parser.set_defaults(run=run)
