# SPDX-License-Identifier: GPL-2.0
"""Check that generated programs print and call the same with the plugin as without it."""

import argparse
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path

from options import BATCH, flags_for
from programs import Program

HERE = Path(__file__).absolute().parent
INPUTS = HERE.parent / "Inputs"
TIMEOUT_SECONDS = 600

# By the name of the remark, the fewest moves for each program that a run must average. A change
# that stops the optimiser from touching these programs must not pass for one that is correct.
MIN_MOVES = {"Split": 0.3, "Inlined": 1.5, "Promoted": 0.4}
# Fewer programs than this have too few sets of flags for an average.
MIN_PROGRAMS_TO_JUDGE = 100


def run(directory, *command, **environment):
    return subprocess.run(
        command,
        cwd=directory,
        env={**os.environ, **environment},
        check=True,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    ).stdout


class Comparison:
    def __init__(self, plugin, top, keep):
        self.plugin, self.top, self.keep = plugin, top, keep
        run(top, "clang", "-O1", "-c", "-include", INPUTS / "kernel.h", HERE / "runtime.c")
        run(top, "clang", "-O1", "-fno-pic", "-c", INPUTS / "tracer.c")
        run(top, "clang", "-c", INPUTS / "runtime.s", "-o", "thunks.o")

    def _output(self, directory, name, *linker_flags, **environment):
        """Link as the kernel does, and run the result. Returns the line of each seed."""
        # LLVM's own inliner would leave the plugin little to do.
        link = ["ld.lld", "--threads=1", "-mllvm", "-inline-threshold=-100000", "-r", "programs.o"]
        run(directory, *link, *linker_flags, "-o", f"{name}.o", **environment)
        runtime = [self.top / name for name in ("runtime.o", "tracer.o", "thunks.o")]
        runtime += ["-T", INPUTS / "tables.lds"]
        run(directory, "clang", "-no-pie", "-fuse-ld=lld", f"{name}.o", *runtime, "-o", name)
        lines = [line.split(" ", 1) for line in run(directory, f"./{name}").splitlines()]
        return {int(seed): text for seed, text in lines}

    def _compare_in(self, directory, seeds):
        programs = [Program(seed) for seed in seeds]
        compiler_flags, plugin_flags = flags_for(seeds[0])
        (directory / "programs.c").write_text("".join(program.source for program in programs))
        (directory / "profile").write_text("".join(program.profile for program in programs))
        run(
            directory,
            *("clang", f"@{INPUTS}/kernel.flags", "-w", *compiler_flags, "-c", "programs.c"),
            *("-include", INPUTS / "kernel.h", "-include", HERE / "program.h"),
        )
        only_join = ["--lto-O0", "--lto-CGO2"] if "-pibe-traceable" in plugin_flags else []
        plain = self._output(directory, "plain", *only_join)
        optimised = self._output(
            directory,
            "optimised",
            *only_join,
            f"--load-pass-plugin={self.plugin}",
            *("--opt-remarks-passes", "pibe", "--opt-remarks-filename", "remarks.yaml"),
            PIBE_FLAGS=" ".join(["-pibe-profile=profile", *plugin_flags]),
        )
        faults = {
            seed: f"{plain[seed]} without the plugin, and {optimised[seed]} with it"
            for seed in seeds
            if plain[seed] != optimised[seed] or not plain[seed].startswith("prints")
        }
        remarks = (directory / "remarks.yaml").read_text()
        return faults, Counter(re.findall(r"!Passed\n.*\nName: +(\w+)", remarks))

    def compare(self, seeds):
        """Returns what is wrong with each seed that fails, and the moves that the plugin made."""
        try:
            if self.keep:
                return self._compare_in(self.top, seeds)
            with tempfile.TemporaryDirectory(dir=self.top) as directory:
                return self._compare_in(Path(directory), seeds)
        except subprocess.SubprocessError as error:
            return dict.fromkeys(seeds, f"does not build: {error}\n{error.stderr}"), Counter()

    def check(self, seeds):
        """Returns a report for each fault, narrowed down to one program if it shows there."""
        faults, moves = self.compare(seeds)
        alone = {}
        for seed in faults if len(seeds) > 1 else ():
            alone |= self.compare([seed])[0]
        reports = [self._report(seed, fault, [seed]) for seed, fault in alone.items()]
        return reports or [self._report(seed, faults[seed], seeds) for seed in faults], moves

    def _report(self, seed, fault, seeds):
        replay = [sys.executable, __file__, f"--plugin={self.plugin}"]
        replay += [f"--first={seeds[0]}", f"--count={len(seeds)}", f"--keep=seed-{seed}"]
        return f"seed {seed} {fault}\n  replay: {shlex.join(replay)}"


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plugin", type=Path, required=True, help="pibe.so, for the LLVM in PATH")
    parser.add_argument("--first", type=int, default=0, help="the first seed (default: 0)")
    parser.add_argument("--count", type=int, required=True, help="the number of programs")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="default: one per CPU")
    parser.add_argument("--keep", type=Path, help="leave the last batch's files in this directory")
    arguments = parser.parse_args()
    if not arguments.plugin.is_file():
        parser.error(f"{arguments.plugin} does not exist; 'make demo' builds it")
    if arguments.first < 0 or min(arguments.count, arguments.jobs) < 1:
        parser.error("--count and --jobs must be at least 1, and --first at least 0")
    return arguments


def main():
    arguments = parse_arguments()
    seeds = range(arguments.first, arguments.first + arguments.count)
    batches = [list(batch) for _, batch in groupby(seeds, lambda seed: seed // BATCH)]
    failures, moves = 0, Counter()
    with tempfile.TemporaryDirectory() as temporary:
        top = (arguments.keep or Path(temporary)).absolute()
        top.mkdir(parents=True, exist_ok=True)
        comparison = Comparison(arguments.plugin.absolute(), top, arguments.keep)
        with ThreadPoolExecutor(1 if arguments.keep else arguments.jobs) as pool:
            for reports, made in pool.map(comparison.check, batches):
                for report in reports:
                    print(report, flush=True)
                failures += len(reports)
                moves += made

    totals = ", ".join(f"{moves[move]} {move.lower()}" for move in MIN_MOVES)
    print(f"{len(seeds)} programs, {failures} failed; {totals}")
    rare = [move.lower() for move in MIN_MOVES if moves[move] < MIN_MOVES[move] * len(seeds)]
    if rare and len(seeds) >= MIN_PROGRAMS_TO_JUDGE:
        sys.exit(f"too little was {' or '.join(rare)} for this run to show anything")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
