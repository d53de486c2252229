# SPDX-License-Identifier: GPL-2.0
"""Count the calls that tracers see in a fixed workload, and compare two kernels' counts.

In the guest of still_guest.py nearly every count is the same in every round, and the other kernel
must give exactly that. A few depend on what came before, such as the refills of a memory cgroup's
stock. No tolerance is assumed for those: they must lie in the range that is measured on the
baseline.
"""

import shlex
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median_low

from support import still_guest

# A tracer whose counts differ is run again on both kernels, this many times, to find their range.
_REPEATS = 10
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

    @classmethod
    def parse(cls, text):
        """Read the output of data/observe.sh."""
        rows = defaultdict(list)
        for what, *values in map(str.split, text.splitlines()):
            rows[what] += values
        during, after = rows.pop("during", []), rows.pop("after", [])
        refused = rows.pop("refused", None) is not None
        counts = {what: list(map(int, row)) for what, row in rows.items()}
        return cls(counts, during, after, refused)

    def rounds(self, what):
        """Return the counts of `what`. A tally leaves out the rounds in which that was 0."""
        counts = self.counts.get(what, [])
        return counts + [0] * (max(map(len, self.counts.values()), default=1) - len(counts))

    def usual(self, what):
        return median_low(self.rounds(what))

    @property
    def total(self):
        return sum(map(self.usual, self.counts))


def differences(expected, seen, ignored=()):
    """Describe each count that is usually outside the range that it has in `expected`."""
    if seen.refused != expected.refused:
        return ["only one kernel refuses it"]
    return [
        f"{what}: {seen.rounds(what)} instead of {rounds}"
        for what in sorted((expected.counts.keys() | seen.counts.keys()).difference(ignored))
        if not min(rounds := expected.rounds(what)) <= seen.usual(what) <= max(rounds)
    ]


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
        self.repeated = [key for key in experiment.tracers if self.differences(key)]
        if 0 < len(self.repeated) <= _MOST_REPEATED:
            self.expected |= experiment.run(baseline, self.repeated, _REPEATS)
            self.seen |= experiment.run(other, self.repeated, _REPEATS)

    def differences(self, key):
        return differences(self.expected[key], self.seen[key], self._ignored)

    def is_exact(self, key):
        """Tell whether the two kernels' usual counts are equal, and not only in the same range."""
        expected, seen = self.expected[key], self.seen[key]
        return all(expected.usual(what) == seen.usual(what) for what in expected.counts)

    def faults(self, keys):
        """Return what is wrong with each of those tracers on the other kernel, if anything."""
        found = {
            key: self.differences(key) + [f"{name} stays open" for name in self.seen[key].after]
            for key in keys
        }
        return {key: faults for key, faults in found.items() if faults}
