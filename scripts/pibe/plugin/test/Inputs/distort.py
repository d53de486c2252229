# SPDX-License-Identifier: GPL-2.0
"""distort.py PROFILE DIRECTORY: write wrong versions of a profile, the same ones each time."""

import random
import sys
from pathlib import Path

MAX_COUNT = 2**64 - 1
COUNT, CALLER, CALLEE, PLACE, KIND = range(5)

edges = [line.split("\t") for line in Path(sys.argv[1]).read_text().splitlines()]
callees = sorted({edge[CALLEE] for edge in edges})
choices = random.Random(0)


def shuffled(edges, *columns):
    table = [list(column) for column in zip(*edges)]
    for column in columns:
        choices.shuffle(table[column])
    return list(zip(*table))


def recounted(edges, *counts):
    return [(str(choices.choice(counts)), *edge[CALLER:]) for edge in edges]


every_callee = [(*edge[:CALLEE], callee, *edge[PLACE:]) for edge in edges for callee in callees]
versions = {
    "counts": shuffled(edges, COUNT),
    "callees": shuffled(edges, CALLEE),
    "all": shuffled(edges, COUNT, CALLER, CALLEE, PLACE, KIND),
    "inflated": recounted(edges, MAX_COUNT),
    "extremes": recounted(edges, 0, 1, 2**32, MAX_COUNT),
    "every-callee": recounted(every_callee, 1, 1000, MAX_COUNT),
}
for name, version in versions.items():
    Path(sys.argv[2], f"wrong-{name}").write_text("".join("\t".join(e) + "\n" for e in version))
