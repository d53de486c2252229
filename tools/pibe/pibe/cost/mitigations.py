# SPDX-License-Identifier: GPL-2.0
"""Read from sysfs which mitigations a kernel has on, and which timed operations they run."""

import re
from collections import Counter
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from pibe.cost.operations import STOCK_THUNKS

SYSFS = Path("/sys/devices/system/cpu/vulnerabilities")


class When(Enum):
    BRANCH = auto()
    SYSTEM_CALL = auto()
    TASK_SWITCH = auto()
    OTHER = auto()


class _Rule(NamedTuple):
    pattern: str
    """Matches the start of "NAME STATE". The states are in arch/x86/kernel/cpu/bugs.c."""
    operation: str
    when: When
    times: int = 1


_RULES = (
    _Rule(r"spec_rstack_overflow \w+: [Ss]afe RET", "safe_return", When.BRANCH),
    _Rule(r"retbleed Mitigation: untrained", "placed_return", When.BRANCH),
    _Rule(r"(retbleed|indirect_target_selection) .*Stuffing", "depth_return", When.BRANCH),
    _Rule(r"indirect_target_selection .*Aligned", "placed_return", When.BRANCH),
    _Rule(r"indirect_target_selection .*Aligned", "aligned_call", When.BRANCH),
    _Rule(r"spectre_v2 [^;,]*(Retpolines|generic retpoline)", "retpoline", When.BRANCH),
    _Rule(r"spectre_v2 [^;,]*(LFENCE(?! with)|AMD retpoline)", "lfence_call", When.BRANCH),
    _Rule(r"spectre_v2 Mitigation: IBRS", "ibrs", When.SYSTEM_CALL),
    _Rule(r"spectre_v2 .*BHI: SW loop", "bhb_clear", When.SYSTEM_CALL),
    _Rule(r"(retbleed|spec_rstack_overflow) Mitigation: IBPB(;|$)", "ibpb", When.SYSTEM_CALL),
    _Rule(r"meltdown Mitigation: PTI", "cr3_switch", When.SYSTEM_CALL, 2),
    _Rule(r"\w+ \w+: Clear (CPU buffers(?!: VM)|Register File)", "verw", When.SYSTEM_CALL),
    _Rule(r"spectre_v2 .*RSB filling", "rsb_fill", When.TASK_SWITCH),
    _Rule(r"spectre_v2 .*IBPB: always-on", "ibpb", When.TASK_SWITCH),
    _Rule(r"spectre_v2 .*IBPB: conditional", "ibpb", When.OTHER),
    _Rule(r"spectre_v1 Mitigation: usercopy", "lfence", When.OTHER),
    _Rule(r"spec_store_bypass Mitigation", "ssbd", When.OTHER),
)


@dataclass(frozen=True)
class Mitigations:
    states: dict[str, str]
    """The content of each file in sysfs."""

    @classmethod
    def of_running_kernel(cls) -> "Mitigations":
        return cls({path.name: path.read_text().strip() for path in sorted(SYSFS.glob("*"))})

    def _rules(self, name: str) -> list[_Rule]:
        return [rule for rule in _RULES if re.match(rule.pattern, f"{name} {self.states[name]}")]

    def _in_force(self, when: When) -> list[_Rule]:
        return [rule for name in self.states for rule in self._rules(name) if rule.when == when]

    def is_on(self, name: str) -> bool:
        """Return whether the mitigation is on.

        That includes a kernel that runs it, yet calls itself vulnerable for want of microcode.
        """
        state = self.states.get(name, "")
        claimed = re.match(r"(KVM: )?Mitigation: (?!Vulnerable)", state)
        return bool(state and (claimed or self._rules(name)))

    @property
    def on(self) -> list[str]:
        return [name for name in self.states if self.is_on(name)]

    @property
    def stock_thunk(self) -> str:
        """A key of STOCK_THUNKS, or "" if returns are bare."""
        asked = {rule.operation for rule in self._in_force(When.BRANCH)}
        return next((stock for stock in STOCK_THUNKS if f"{stock}return" in asked), "")

    @property
    def return_thunk(self) -> str | None:
        return f"{self.stock_thunk}return" if self.stock_thunk else None

    @property
    def call_thunk(self) -> str | None:
        asked = {rule.operation for rule in self._in_force(When.BRANCH)}
        if "retpoline" in asked:
            return f"{self.stock_thunk}retpoline"
        return next((name for name in ("lfence_call", "aligned_call") if name in asked), None)

    def at_each(self, event: When) -> Counter[str]:
        """Return how often each operation runs at `event`. Mitigations share a single VERW."""
        return Counter({rule.operation: rule.times for rule in self._in_force(event)})

    def operations(self, name: str) -> list[str]:
        """Return the operations that run on behalf of one mitigation."""
        thunks = {"retpoline": self.call_thunk}
        running = (self.return_thunk, self.call_thunk)
        return [
            operation
            for rule in self._rules(name)
            if (operation := thunks.get(rule.operation) or rule.operation) in running
            or rule.when != When.BRANCH
        ]
