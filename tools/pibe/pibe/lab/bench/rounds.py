# SPDX-License-Identifier: GPL-2.0
"""Time several subjects in turn, so that a machine's drift falls on all of them alike."""

import random
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

from pibe.lab.result_cache import ResultCache
from pibe.support.progress import Steps

Subject = TypeVar("Subject")

# This maps the name of each test to the time of one of its operations.
Timings = dict[str, float]


def time_in_turn(
    subjects: Mapping[str, Subject],
    time: Callable[[Subject], Timings],
    rounds: int,
    steps: Steps,
    finished: ResultCache,
) -> dict[str, list[Timings]]:
    """Time every subject once in each round, in an order that is shuffled for that round.

    `finished` stores only whole rounds, because each time is compared with others of its round.
    """
    with steps.step("Timing") as show:

        def one_round(number: int) -> dict[str, Timings]:
            timings = {}
            for name in random.Random(number).sample(list(subjects), len(subjects)):
                show(f"round {number} of {rounds}: {name}")
                timings[name] = time(subjects[name])
            return timings

        done = [finished.get(n, partial(one_round, n)) for n in range(1, rounds + 1)]
    return {name: [timings[name] for timings in done] for name in subjects}
