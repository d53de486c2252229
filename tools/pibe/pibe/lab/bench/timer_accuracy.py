# SPDX-License-Identifier: GPL-2.0
"""python -m pibe.bench.timer_accuracy: compare a profile from timer samples with an exact one."""

import argparse
import random
import sys
from collections import defaultdict
from collections.abc import Iterator

from pibe.lab.bench.lbr import accuracy
from pibe.lab.kernels.workspace import Workspace
from pibe.lab.workloads import timer_training
from pibe.sampling.sources import resolve_samples
from pibe.support.usage import Subparsers
from pibe_kbuild.dispatch import dispatch
from pibe_kbuild.profile import read_profile

# With this spread, one instruction in a hundred takes over 30 times as long as the median.
_SIGMA = 1.5


def with_stalls(lines: list[str]) -> Iterator[str]:
    """Rescale samples as if instructions took unequal times, as they do on a real CPU.

    Each instruction gets a random cost from a log-normal distribution whose mean is 1.
    """
    generator = random.Random(1)
    costs = defaultdict[str, float](lambda: generator.lognormvariate(-(_SIGMA**2) / 2, _SIGMA))
    for line in lines:
        match line.split("\t"):
            case [count, "leaf", instruction, caller]:
                scaled = int(int(count) * costs[instruction] + generator.random())
                yield f"{scaled}\tleaf\t{instruction}\t{caller}"
            case _:
                yield line


def _compare(args: argparse.Namespace) -> int:
    workspace = Workspace.from_environment()
    exact = read_profile(workspace.profile).counts
    kernel, counting = map(workspace.existing_kernel, (args.kernel, "profile"))
    lines = timer_training.sample(kernel, args.runs, host_clock=args.host_clock).splitlines()
    stacks = sum(int(line.split()[2]) for line in lines if line.startswith("# stacks"))
    sampled = resolve_samples(
        with_stalls(lines) if args.stalls else lines, "samples", kernel.vmlinux, []
    ).counts
    shares = accuracy.compare(sampled, exact, counting)
    print(f"{stacks:,} samples; {shares.countable:.1%} countable, {shares.strict:.1%} strict")
    return 0


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("compare", help="the weight shared with the demo's profile")
    parser.add_argument("kernel", metavar="KERNEL")
    parser.add_argument("--runs", type=int, default=timer_training.RUNS, help="of the workload")
    parser.add_argument("--stalls", action="store_true", help="model uneven instructions")
    parser.add_argument("--host-clock", action="store_true", help="time the emulator itself")
    parser.set_defaults(run=_compare)


if __name__ == "__main__":
    usage = argparse.ArgumentParser(prog="python -m pibe.bench.timer_accuracy")
    sys.exit(dispatch(usage, [__name__], None))
