# SPDX-License-Identifier: GPL-2.0
"""Small, valid profiles for the commands to read."""

from support.paths import DATA

CLEAN = (DATA / "format-1.profile").read_bytes()


def profile(source="counters", kernel="6.12.1", **counts):
    """Return a profile in which a.c:f calls each keyword's function that many times."""
    edges = [f"{count}\ta.c:f\t{callee}\t1\tdirect\n" for callee, count in counts.items()]
    return "".join([f"# pibe-profile 1\n# kernel {kernel}\n# source {source}\n", *edges]).encode()
