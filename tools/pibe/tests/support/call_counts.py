# SPDX-License-Identifier: GPL-2.0
"""Count the calls that tracers see in a fixed workload, and compare two kernels' counts.

In the guest of still_guest.py nearly every count is the same in every run, and the other kernel
must then not show a single call less. Two kinds of difference are tolerated, up to _BOUND, and the
tests limit how many functions show one:

- The count varies on the baseline too, when that is run again. The refills of a memory cgroup's
  stock do, since they depend on what was allocated before.
- The other kernel shows more calls. The thunks' options make some functions larger, and the
  compiler then no longer inlines them within their own file.
"""

import shlex
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median_low

from support import still_guest

# The share of a function's calls by which the two kernels may then differ.
_BOUND = 0.15
# A tracer that misses calls is run this many times more on the baseline, to see whether it varies.
_REPEATS = 8
# If more differ than this, chance is not the cause, and repeating them would take too long.
_MOST_REPEATED = 80


@dataclass
class Seen:
    """What one tracer saw."""

    counts: dict[str, list[int]]
    """The number of calls in each round, for each step of the workload or for each function."""
    during: list[str] = field(default_factory=list)
    """The functions whose gates were open while it counted."""
    after: list[str] = field(default_factory=list)
    """The functions whose gates were still open when it had detached."""
    refused: bool = False
    """Whether the kernel would not let it attach."""
    is_tally: bool = False
    """Whether the counts are by function."""

    @classmethod
    def parse(cls, text):
        """Read the output of data/observe.sh."""
        rows = defaultdict(list)
        for what, *values in map(str.split, text.splitlines()):
            rows[what] += values
        during, after = rows.pop("during", []), rows.pop("after", [])
        refused, is_tally = (rows.pop(word, None) is not None for word in ("refused", "tally"))
        counts = {what: list(map(int, row)) for what, row in rows.items()}
        return cls(counts, during, after, refused, is_tally)

    def rounds(self, what):
        """Return the counts of `what`. A tally leaves out the rounds in which that was 0."""
        counts = self.counts.get(what, [])
        return counts + [0] * (max(map(len, self.counts.values()), default=1) - len(counts))

    def usual(self, what):
        return median_low(self.rounds(what))

    @property
    def total(self):
        return sum(map(self.usual, self.counts))


@dataclass(frozen=True)
class Experiment:
    """What to do in one boot. The scripts run in tracefs."""

    tracers: dict[object, Callable]
    """Given a kernel, each returns a script that attaches a tracer, observes it, and detaches."""
    early: str = ""
    """This runs before any module is loaded."""
    prepare: str = ""
    """This runs once the modules are loaded and the containers have started."""
    cmdline: str = ""
    files: Callable = lambda _kernel: {}
    """Given a kernel, this returns further files for its guest."""
    ignored: frozenset[str] = frozenset()
    """The functions of a tally that are not to be compared."""

    def run(self, kernel, keys, repeats=1):
        """Return what each of the tracers in `keys` sees on that kernel."""
        script = [
            f"export REPEATS={repeats}",
            self.prepare,
            *(
                f"echo {shlex.quote(str(key))}\n"
                f"{{\n{self.tracers[key](kernel)}\nobserve gates after\n}} >/out/{number}"
                for number, key in enumerate(keys)
            ),
        ]
        options = {"early": self.early, "cmdline": self.cmdline, "files": self.files(kernel)}
        files = still_guest.run(kernel, "\n".join(script), **options)
        return {key: Seen.parse(files[str(number)]) for number, key in enumerate(keys)}


class Comparison:
    """What each tracer of an experiment sees on a baseline (`expected`) and on another kernel."""

    def __init__(self, experiment, baseline, other):
        self._ignored = experiment.ignored
        self.expected = experiment.run(baseline, experiment.tracers)
        self.seen = experiment.run(other, experiment.tracers)
        self._repeats = {}
        short = [key for key in experiment.tracers if self._missed(key)]
        if 0 < len(short) <= _MOST_REPEATED:
            self._repeats = experiment.run(baseline, short, _REPEATS)

    def inexact(self, key):
        """Return the steps or functions whose usual counts differ at all."""
        expected, seen = self.expected[key], self.seen[key]
        rows = (expected.counts.keys() | seen.counts.keys()) - self._ignored
        return sorted(row for row in rows if expected.usual(row) != seen.usual(row))

    def is_exact(self, key):
        return not self.inexact(key)

    def _missed(self, key):
        """Describe each count that is too low, of a function that is steady on the baseline."""
        expected, seen = self.expected[key], self.seen[key]
        runs = [expected, self._repeats.get(key, expected)]

        def varies(row):
            rows = [row] if expected.is_tally else expected.counts
            return key in self._repeats and any(
                len({count for run in runs for count in run.rounds(each)}) > 1 for each in rows
            )

        return [
            f"{row}: {seen.rounds(row)} instead of {expected.rounds(row)}"
            for row in self.inexact(key)
            if seen.usual(row) < expected.usual(row) and not varies(row)
        ]

    def _faults(self, key):
        expected, seen = self.expected[key], self.seen[key]
        if seen.refused != expected.refused:
            return ["only one kernel refuses it"]
        found = self._missed(key) + [f"{name} stays open" for name in seen.after]
        if abs(seen.total - expected.total) > _BOUND * expected.total:
            found.append(f"{seen.total} calls instead of {expected.total}")
        return found

    def faults(self, keys):
        """Return what is wrong with each of those tracers on the other kernel, if anything."""
        return {key: faults for key in keys if (faults := self._faults(key))}
