# SPDX-License-Identifier: GPL-2.0
"""Build and test entries of "make test-full". One that fails does not stop the others."""

import argparse
import hashlib
import os
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path
from xml.etree import ElementTree

from entries import ENTRIES
from pibe.lab.kernels.definitions import KERNELS
from pibe.lab.kernels.source import Source
from pibe.lab.kernels.workspace import Workspace
from pibe.support.programs import run
from pibe.support.tables import new_table, show
from pibe_kbuild.atomic import write_atomically

TOP = Path(__file__).parents[3]
# No test of an entry reads the documentation.
INPUTS = (
    "Kconfig.pibe",
    "pyproject.toml",
    "arch",
    "include",
    "kernel",
    "scripts",
    "selftests",
    "tools",
)


def fingerprint():
    """Return a hash of PIBE, Linux, the tests, the installed packages and the user's flags."""
    lists = "".join(path.read_text() for path in sorted(TOP.glob("tools/debian-packages*.txt")))
    packages = [line for line in lists.splitlines() if line and not line.startswith("#")]
    digest = hashlib.sha256(os.environ.get("PIBE_FLAGS", "").encode())
    digest.update(run(["dpkg-query", "--show", *packages]).encode())
    linux = Source(Workspace.from_environment(), None, None)
    digest.update(linux.fingerprint(KERNELS["baseline"]).encode())
    for name in INPUTS:
        for path in sorted([TOP / name, *(TOP / name).rglob("*")]):
            if path.is_file() and "__pycache__" not in path.parts:
                digest.update(bytes(path) + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


def python(*arguments):
    return subprocess.run([sys.executable, "-m", *arguments], cwd=TOP, check=False).returncode == 0


def run_entry(entry, report, *, build):
    """Return whether the entry passed, and a few words on how it went."""
    if build and not python("pibe.kernels", *ENTRIES[entry]):
        return False, "a kernel did not build"
    report.unlink(missing_ok=True)
    passed = python("pytest", "-m", entry, f"--junit-xml={report}")
    if not report.exists():
        return False, "pytest did not finish"
    totals = ElementTree.parse(report).find("testsuite").attrib
    failed = int(totals["failures"]) + int(totals["errors"])
    return passed, f"{totals['tests']} tests, {failed} failed, {totals['skipped']} skipped"


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("entries", metavar="ENTRY", nargs="*", help=", ".join(ENTRIES))
    parser.add_argument(
        "--resume", action="store_true", help="leave out what has passed with the same inputs"
    )
    args = parser.parse_args(arguments)
    if unknown := [entry for entry in args.entries if entry not in ENTRIES]:
        parser.error(f"no entry is called {unknown[0]}; choose from {', '.join(ENTRIES)}")

    results = Workspace.from_environment().root / "test-full"
    results.mkdir(parents=True, exist_ok=True)
    build = os.environ.get("PIBE_NO_BUILD") != "1"
    table = new_table(f"Reports are in {results}", "entry", "result", "details", "time")
    failures = 0
    for entry in args.entries or ENTRIES:
        stamp, inputs = results / f"{entry}.passed", fingerprint()
        if args.resume and stamp.exists() and stamp.read_text() == inputs:
            table.add_row(entry, "passed", "earlier, with the same inputs")
            continue
        stamp.unlink(missing_ok=True)
        print(f"==== {entry} ====", flush=True)
        start = time.monotonic()
        passed, details = run_entry(entry, results / f"{entry}.xml", build=build)
        elapsed = timedelta(seconds=round(time.monotonic() - start))
        table.add_row(entry, "passed" if passed else "FAILED", details, str(elapsed))
        failures += not passed
        # Kernels that were taken as they are may be stale, and say nothing about these inputs.
        if passed and build:
            write_atomically(stamp, inputs.encode())
    show([table])
    return 1 if failures else 0


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit("Interrupted; make test-full goes on from here.")
