# SPDX-License-Identifier: GPL-2.0
"""What a check found, and the verdict that follows from it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple, Self

from pibe.support.errors import PibeError
from pibe_kbuild.dispatch import describe

# The defences have the names that the kernel's status file gives them.
DEFENCES = RETPOLINE, RETURN_RETPOLINE, LVI = ("retpoline", "return-retpoline", "lvi")
UNGUARDED = "it was optimised with the paper's policy, which has no guards; use the guarded one"


class Verdict(StrEnum):
    """The possible verdicts, from best to worst."""

    PROTECTED = "protected"
    CANNOT_TELL = "cannot tell"
    NOT_PROTECTED = "not protected"

    @property
    def exit_status(self) -> int:
        """The exit status for this verdict. Status 2 is left for wrong usage."""
        return {Verdict.PROTECTED: 0, Verdict.NOT_PROTECTED: 1, Verdict.CANNOT_TELL: 3}[self]


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=list(Verdict).index)


class Fault(NamedTuple):
    cause: str
    place: str | None = None

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}" if self.place else self.cause


@dataclass
class Findings:
    """The faults and doubts that checking one target found.

    An error inside `with findings` ends the check and becomes a doubt. The faults so far are kept.
    """

    target: str
    faults: list[Fault] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        if not isinstance(error, PibeError | OSError):
            return False
        self.doubts.append(describe(error).removeprefix(f"{self.target}: "))
        return True

    @property
    def verdict(self) -> Verdict:
        if self.faults:
            return Verdict.NOT_PROTECTED
        return Verdict.PROTECTED if self.checked and not self.doubts else Verdict.CANNOT_TELL

    def as_json(self) -> dict[str, Any]:
        faults = [fault._asdict() for fault in self.faults]
        return {"target": self.target, "verdict": self.verdict, **vars(self), "faults": faults}
