# SPDX-License-Identifier: GPL-2.0
"""Distort a true profile, to test that a kernel's behaviour does not depend on its profile.

The seed is fixed, so the same profile always gives the same distorted one.
"""

import random
from dataclasses import replace

from pibe_kbuild.profile import MAX_COUNT, Edge, format_profile, parse_profile

_SEED = 1
_INFLATED_SHARE = 0.02


def mislead(content: bytes) -> bytes:
    """Give each edge another's count, inflate some, and swap the targets of indirect calls."""
    profile = parse_profile(content, "the profile to distort")
    chance = random.Random(_SEED)
    edges = sorted(profile.counts)
    counts = [profile.counts[edge] for edge in edges]
    chance.shuffle(counts)
    for index in chance.sample(range(len(counts)), round(len(counts) * _INFLATED_SHARE)):
        counts[index] = MAX_COUNT - chance.randrange(2**32)

    targets = [edge.callee for edge in edges if edge.kind == "indirect"]
    chance.shuffle(targets)

    def retarget(edge: Edge) -> Edge:
        return edge._replace(callee=targets.pop()) if edge.kind == "indirect" else edge

    misleading = dict(zip(map(retarget, edges), counts, strict=True))
    return format_profile(replace(profile, counts=misleading))


def reorder(content: bytes) -> bytes:
    """Shuffle the lines of the edges. The profile says the same as before."""
    lines = content.splitlines(keepends=True)
    edges = [line for line in lines if not line.startswith(b"#")]
    random.Random(_SEED).shuffle(edges)
    return b"".join([*(line for line in lines if line.startswith(b"#")), *edges])
