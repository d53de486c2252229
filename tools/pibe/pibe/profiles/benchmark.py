# SPDX-License-Identifier: GPL-2.0
"""Time the profile commands on made-up profiles: python3 -m pibe.profiles.benchmark."""

import argparse
import os
import random
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

_EDGES = 20_000
# More files than this are links, which cost merge as much and are quick to make.
_DISTINCT_FILES = 20


def _make_profile(edges: int, seed: int) -> Iterator[str]:
    """Yield a random profile, drawn from twice as many edges, with realistic lines of 130 bytes."""

    def function(number: int) -> str:
        return f"kernel/sched/file{number // 40}.c:function_{number}"

    rng = random.Random(seed)
    yield f"# pibe-profile 1\n# kernel 6.12.0\n# source counters\n# edges {edges}\n"
    for n in rng.sample(range(2 * edges), edges):
        count = int(2 ** rng.uniform(0, 30))
        caller, callee = function(n // 5), function(n * 7919 % (edges // 2))
        place = str(n % 5) + f">{function(n // 3)}:7" * (n % 3)
        yield f"{count}\t{caller}\t{callee}\t{place}\tdirect\n"


def _write_profiles(directory: Path, files: int, edges: int) -> list[Path]:
    paths = [directory / f"{edges}-{number}.profile" for number in range(files)]
    for number, path in enumerate(paths):
        if number < _DISTINCT_FILES:
            with path.open("w") as file:
                file.writelines(_make_profile(edges, seed=number))
        else:
            path.hardlink_to(paths[number % _DISTINCT_FILES])
    return paths


def _measure(title: str, *arguments: str | Path) -> None:
    command = (sys.executable, "-m", "pibe", *arguments)
    quiet = (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)
    child = os.posix_spawn(sys.executable, command, os.environ, file_actions=[quiet])
    _, status, usage = os.wait4(child, 0)
    if status:
        sys.exit(f"{title} failed")
    seconds, megabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6
    print(f"{title:<36}{seconds:6.2f} s of CPU {megabytes:5.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=1000, help="how many profiles to merge")
    files = parser.parse_args().files
    with tempfile.TemporaryDirectory() as scratch:
        fleet = _write_profiles(Path(scratch), files, _EDGES)
        _measure(f"merge, {files:,} files of {_EDGES:,} edges", "merge", "-o", "-", *fleet)
    for edges in (_EDGES, 10 * _EDGES):
        with tempfile.TemporaryDirectory() as scratch:
            old, new = _write_profiles(Path(scratch), 2, edges)
            _measure(f"top, {edges:,} edges", "top", old)
            _measure(f"diff, {edges:,} edges", "diff", old, new)
            _measure(f"report, {edges:,} edges", "report", "-o", "-", old)


if __name__ == "__main__":
    main()
