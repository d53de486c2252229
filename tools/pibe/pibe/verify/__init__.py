# SPDX-License-Identifier: GPL-2.0
"""pibe verify: check that a kernel or a module has no branch outside a thunk."""

import argparse
import json
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from pibe.support.counters import add_debugfs_option
from pibe.support.usage import Subparsers, add_examples
from pibe.verify.findings import DEFENCES, Findings, Verdict, worst
from pibe_kbuild.dispatch import printable

_RUNNING = "the running kernel"
_FAULTS_SHOWN = 10
_EXAMPLES = {
    "pibe verify vmlinux /lib/modules/6.12.0-pibe": "check a kernel and every module of it",
    "pibe verify --json foo.ko.xz": "check one module, for a script",
    "sudo pibe verify": "check the running kernel and its modules, as boot has patched them",
    "sudo pibe verify --without lvi": "the same, for a kernel that is meant to have no fences",
}


def _check_files(paths: list[Path], wanted: frozenset[str]) -> Iterator[Findings]:
    from pibe.verify.files import check_file, find_modules

    for path in paths:
        # A directory without modules is checked itself, so that it gets an error of its own.
        for file in find_modules(path) or [path]:
            with Findings(str(file)) as findings:
                check_file(file, wanted, findings)
            yield findings


def _check_running(args: argparse.Namespace, wanted: frozenset[str]) -> Iterator[Findings]:
    from pibe.verify.running import check_running

    with Findings(_RUNNING) as findings:
        check_running(args.debugfs, wanted, findings, status_only=args.status_only)
    yield findings


def _print(findings: Findings) -> None:
    faults = [str(fault) for fault in findings.faults[:_FAULTS_SHOWN]]
    if hidden := len(findings.faults) - len(faults):
        faults.append(f"and {hidden:,} more, which --json lists")
    details = [
        *faults,
        *findings.doubts,
        *(f"checked: {what}" for what in findings.checked),
        *(f"not checked: {what}" for what in findings.not_checked),
    ]
    lines = [f"{findings.target}: {findings.verdict}", *details]
    print(*map(printable, lines), sep="\n  ", flush=True)


def run(parser: argparse.ArgumentParser, args: argparse.Namespace) -> int:
    wanted = frozenset(DEFENCES) - set(args.without)
    # Report this as wrong usage, since status 1 would mean "not protected".
    if not wanted:
        parser.error("--without leaves no defence to check; require one at least")
    if args.files and args.status_only:
        parser.error("--status-only is for the running kernel; leave it out, or the files")

    results = []
    for findings in (
        _check_files(args.files, wanted) if args.files else _check_running(args, wanted)
    ):
        results.append(findings)
        if not args.json:
            _print(findings)

    verdict = worst(findings.verdict for findings in results)
    if args.json:
        report = {"verdict": verdict, "targets": [findings.as_json() for findings in results]}
        print(json.dumps(report, indent=2))
    elif len(results) > 1:
        verdicts = [findings.verdict for findings in results]
        tally = ", ".join(f"{verdicts.count(each):,} {each}" for each in Verdict)
        print(f"pibe: {len(results):,} files: {tally}", file=sys.stderr)
    return verdict.exit_status


def add_parser(subparsers: Subparsers) -> None:
    statuses = ", ".join(f"{verdict.exit_status} for '{verdict}'" for verdict in Verdict)
    parser = subparsers.add_parser(
        "verify",
        help="check a vmlinux, modules or the running kernel",
        description="Decode every instruction, and check that no return, indirect call or "
        f"indirect jump goes without its defences. The exit status is {statuses}.",
    )
    parser.add_argument(
        "files",
        metavar="FILE",
        nargs="*",
        type=Path,
        help="a vmlinux, a module, which may be compressed, or a directory of modules "
        "(default: the running kernel, which needs root)",
    )
    parser.add_argument(
        "--without",
        metavar="DEFENCE",
        choices=DEFENCES,
        action="append",
        default=[],
        help="do not require this defence: %(choices)s; may be repeated",
    )
    parser.add_argument(
        "--status-only",
        action="store_true",
        help="take the running kernel's word, and do not read its text",
    )
    parser.add_argument("--json", action="store_true", help="print JSON, with every fault")
    add_debugfs_option(parser)
    add_examples(parser, _EXAMPLES)
    parser.set_defaults(run=partial(run, parser))
