# SPDX-License-Identifier: GPL-2.0
"""What the page shows, whether it comes from a kernel or from a profile."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from pibe.explain.reasons import Reason

NO_FILE = "(no source file)"


class Tally(defaultdict[str, float]):
    def __init__(self) -> None:
        super().__init__(float)

    def total(self) -> float:
        return sum(self.values())

    def largest_first(self) -> list[str]:
        """Return the keys, largest first. Ties go by name, so the input's order never shows."""
        return sorted(self, key=lambda key: (-self[key], key))


@dataclass(slots=True)
class Thunks:
    """How often one function's branches went through a thunk."""

    returns: float = 0
    calls: float = 0

    @property
    def total(self) -> float:
        return self.returns + self.calls


@dataclass(slots=True)
class Subsystem:
    runs: float = 0
    thunks: float = 0
    size: int = 0
    growth: float = 0


class Exempt(NamedTuple):
    symbol: str
    reason: str
    branches: int | None


@dataclass
class KernelFacts:
    policy: str
    counted: dict[str, int]
    """The totals that the plugin and objtool reported."""
    causes: dict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    """For each function, the runs of its thunks by the name of their reason."""
    reasons: dict[str, Reason] = field(default_factory=dict)
    on_some_cpus: float = 0
    """Runs of thunks that are left out, since an alternative may take their call away."""


@dataclass
class Figures:
    title: str
    description: str
    exemptions: list[Exempt]
    kernel: KernelFacts | None = None
    edges: dict[tuple[str, str], Tally] = field(default_factory=lambda: defaultdict(Tally))
    """For each caller and callee, how often the call ran with each outcome."""
    thunks: dict[str, Thunks] = field(default_factory=lambda: defaultdict(Thunks))
    subsystems: dict[str, Subsystem] = field(default_factory=lambda: defaultdict(Subsystem))

    def subsystem(self, function: str) -> Subsystem:
        return self.subsystems[_subsystem_of(function.rpartition(":")[0])]


@cache
def _subsystem_of(file: str) -> str:
    directories = file.split("/")[:-1]
    return "/".join(directories[: 3 if file.startswith("arch/") else 2]) or file or NO_FILE
