# SPDX-License-Identifier: GPL-2.0
"""The options of every command that resolves samples. This imports nothing slow."""

import argparse
from pathlib import Path

# Documentation/pibe/sampling.rst has the reason for each option.
PERF_RECORD = {
    "Intel": "perf record -a -j any,u,k -e branches:H -c 200003",
    "AMD": "perf record -a -j any,u,k -e rc4:He -c 200003",
}
HOW_TO_RECORD = "record with " + " or ".join(
    f"'{line}' on {vendor}" for vendor, line in PERF_RECORD.items()
)


def add_kernel_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--vmlinux",
        metavar="FILE",
        type=Path,
        help="the sampled kernel, unstripped (default: look in the usual places for its build ID)",
    )
    parser.add_argument(
        "--modules",
        metavar="DIR",
        type=Path,
        action="append",
        default=[],
        help="look for its unstripped modules here first; may be repeated",
    )
