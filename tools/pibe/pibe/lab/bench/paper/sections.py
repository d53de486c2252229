# SPDX-License-Identifier: GPL-2.0
"""The paper's tables, from the kernels' counts, times, profile and build reports."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from pibe.explain.decisions import read_decisions
from pibe.lab.bench.comparison import DEFENDED, Outcome
from pibe.lab.bench.intervals import Interval
from pibe.lab.kernels.definitions import BASELINE, BUDGETS, DEFENCES
from pibe.lab.kernels.workspace import Kernel
from pibe_kbuild.profile import Profile, read_profile

SUITE = "lmbench"

_BY_THE_PAPER = (*(f"paper-{budget}" for budget in BUDGETS), "paper")
_OPTIMIZED = (*_BY_THE_PAPER, "pibe")
_HARDENED = (DEFENDED, *_OPTIMIZED)
# For each defence, this names the unoptimised kernel and the optimised one.
_BY_DEFENCE = {
    "none": (BASELINE, "optimized"),
    **{defence: (f"defended-{defence}-only", f"{defence}-only") for defence in DEFENCES},
    "all": (DEFENDED, "pibe"),
}
COUNTED = (BASELINE, *_HARDENED, *(f"{defence}-only" for defence in DEFENCES))
TIMED = tuple(dict.fromkeys([*(k for pair in _BY_DEFENCE.values() for k in pair), *_OPTIMIZED]))

_MOST_TARGETS = 6
# The paper's three rules for inlining, by the names that the plugin gives to its refusals.
_RULES = {"Rule1": "budget", "Rule2": "caller", "Rule3": "callee"}

Value = float | Interval | None


@dataclass(frozen=True)
class Figure:
    """One column of a table."""

    key: str
    heading: str
    number_format: str
    values: dict[str, Value]
    """The value in each row, or None if it was not measured."""
    charted: bool = False


@dataclass(frozen=True)
class Section:
    """One of the paper's tables."""

    key: str
    title: str
    figures: list[Figure]


@dataclass(frozen=True)
class Evidence:
    """What the tables are made from, by kernel. A kernel that is not built is left out."""

    kernels: Mapping[str, Kernel]
    counted: Mapping[str, Outcome]
    timed: Mapping[str, Interval]

    def each(self, names: Iterable[str], figure: Callable[[str], Value]) -> dict[str, Value]:
        return {name: figure(name) if name in self.kernels else None for name in names}

    def thunk_share(self, name: str) -> float | None:
        """Return the residual without bare branches, which a single defence leaves on purpose."""
        if name not in self.counted:
            return None
        ours, stock = (self.counted[kernel].suites[SUITE].tests for kernel in (name, BASELINE))
        return sum(ours[test].thunks / stock[test].branches for test in stock) / len(stock)


def _totals(report: Path) -> Counter[str]:
    """Read the plugin's or objtool's report, and add up the numbers that follow each key."""
    totals = Counter[str]()
    for line in report.read_text().splitlines():
        key, *fields = line.split("\t")
        if fields:
            totals[key] += int(fields[0])
    return totals


def _defences(evidence: Evidence) -> Section:
    before = {row: evidence.timed.get(pair[0]) for row, pair in _BY_DEFENCE.items()}
    after = {row: evidence.timed.get(pair[1]) for row, pair in _BY_DEFENCE.items()}
    thunks = {row: evidence.thunk_share(pair[1]) for row, pair in _BY_DEFENCE.items()}
    figures = [
        Figure("unoptimized", "overhead, not optimised (timed)", "{:+.0%}", {**before}, True),
        Figure("pibe", "overhead with PIBE (timed)", "{:+.0%}", {**after}, True),
        Figure("thunks", "thunks with PIBE (counted)", "{:.2%}", {**thunks}),
    ]
    return Section("defences", "Each defence alone, and all together (Table 6)", figures)


def _budgets(evidence: Evidence) -> Section:
    def counted(figure: str) -> dict[str, Value]:
        return evidence.each(
            _HARDENED, lambda k: getattr(evidence.counted[k].suites[SUITE], figure)
        )

    timed: dict[str, Value] = {name: evidence.timed.get(name) for name in _HARDENED}
    figures = [
        Figure("overhead", "overhead (timed)", "{:+.0%}", timed, True),
        Figure("residual", "residual (counted)", "{:.2%}", counted("residual"), True),
        Figure("instructions", "instructions (counted)", "{:.2f}x", counted("instructions")),
    ]
    return Section("budgets", "All defences, by budget (Table 5)", figures)


def targets_per_site(profile: Profile) -> Section:
    targets, calls = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for edge, count in profile.counts.items():
        if edge.kind == "indirect":
            targets[edge.caller, edge.place] += 1
            calls[edge.caller, edge.place] += count
    rows = [*map(str, range(1, _MOST_TARGETS + 1)), f"over {_MOST_TARGETS}"]
    sites, weights = dict.fromkeys(rows, 0), dict.fromkeys(rows, 0.0)
    total = calls.total()
    for site, number in targets.items():
        row = rows[min(number, len(rows)) - 1]
        sites[row] += 1
        weights[row] += calls[site] / total
    figures = [
        Figure("sites", "indirect call sites (counted)", "{:,}", {**sites}, True),
        Figure("weight", "share of indirect calls", "{:.1%}", {**weights}),
    ]
    return Section("targets", "Targets per site, in the profile (Table 4)", figures)


def _eliminated(evidence: Evidence) -> Section:
    def planned(key: str, among: str = "") -> dict[str, Value]:
        def figure(name: str) -> float:
            totals = _totals(evidence.kernels[name].plan)
            return totals[key] / totals[among] if among else totals[key]

        return evidence.each(_OPTIMIZED, figure)

    promoted_weight = planned("promoted-weight", "weight-indirect")
    inlined_weight = planned("inlined-weight", "weight-matched")
    figures = [
        Figure("promoted_weight", "indirect calls promoted", "{:.1%}", promoted_weight),
        Figure("promoted", "targets promoted", "{:,}", planned("promoted")),
        Figure("inlined_weight", "calls inlined", "{:.1%}", inlined_weight),
        Figure("inlined", "sites inlined", "{:,}", planned("inlined")),
    ]
    return Section("eliminated", "Weight and sites eliminated, by the plan (Table 8)", figures)


def _not_inlined(evidence: Evidence) -> Section:
    kept = {name: Counter[str]() for name in _BY_THE_PAPER if name in evidence.kernels}
    for name, runs in kept.items():
        for calls in read_decisions(evidence.kernels[name].decisions).rows.values():
            for call in calls:
                if not call.inlined:
                    runs[_RULES.get(call.refusal, "other")] += round(call.runs)

    def figure(key: str, heading: str) -> Figure:
        def share(name: str) -> float:
            return kept[name][key] / _totals(evidence.kernels[name].plan)["weight-matched"]

        return Figure(key, heading, "{:.2%}", evidence.each(_BY_THE_PAPER, share))

    figures = [
        figure("budget", "Rule 1: budget"),
        figure("caller", "Rule 2: caller's size"),
        figure("callee", "Rule 3: callee's size"),
        figure("other", "other"),
    ]
    return Section("not_inlined", "Weight that is not inlined, by the plan (Table 9)", figures)


def _protected(evidence: Evidence) -> Section:
    def checked(key: str) -> dict[str, Value]:
        def figure(name: str) -> int | None:
            report = evidence.kernels[name].check
            return _totals(report)[key] if report.exists() else None

        return evidence.each(_HARDENED, figure)

    bare = evidence.each(_HARDENED, lambda name: evidence.counted[name].suites[SUITE].bare)
    figures = [
        Figure("returns", "thunked returns", "{:,}", checked("thunked-returns")),
        Figure("calls", "thunked calls", "{:,}", checked("thunked-calls")),
        Figure("jumps", "thunked jumps", "{:,}", checked("thunked-jumps")),
        Figure("exempt", "exempt branches", "{:,}", checked("exempt")),
        Figure("bare", "bare, executed (counted)", "{:,}", bare),
    ]
    return Section("protected", "What is left protected, by objtool (Table 11)", figures)


def _size(evidence: Evidence) -> Section:
    def growth(size: Callable[[str], int], reference: str) -> dict[str, Value]:
        return evidence.each(_HARDENED, lambda name: size(name) / size(reference) - 1)

    def text(name: str) -> int:
        return evidence.counted[name].text_bytes

    def image(name: str) -> int:
        return evidence.kernels[name].image.stat().st_size

    figures = [
        Figure("text", "text against defended", "{:+.1%}", growth(text, DEFENDED), True),
        Figure("text_absolute", "text against baseline", "{:+.1%}", growth(text, BASELINE)),
        Figure("image", "bzImage against defended", "{:+.1%}", growth(image, DEFENDED)),
        Figure("image_absolute", "bzImage against baseline", "{:+.1%}", growth(image, BASELINE)),
    ]
    return Section("size", "Size (Table 12)", figures)


def evaluate(evidence: Evidence) -> list[Section]:
    return [
        _defences(evidence),
        _budgets(evidence),
        targets_per_site(read_profile(evidence.kernels["pibe"].profile)),
        _eliminated(evidence),
        _not_inlined(evidence),
        _protected(evidence),
        _size(evidence),
    ]
