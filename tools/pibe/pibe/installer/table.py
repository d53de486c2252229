# SPDX-License-Identifier: GPL-2.0
"""The table of hooks and assumptions, as Documentation/pibe/hooks.rst describes its files."""

import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pibe.support.errors import PibeError


@dataclass(frozen=True, kw_only=True)
class Feature:
    """Something that only some releases have."""

    file: str
    has: str


@dataclass(frozen=True, kw_only=True)
class Entry:
    name: str
    source: Path
    """The file of the table that holds it."""
    file: str
    within: str = ""
    only_if: Feature | None = None
    unless: Feature | None = None


@dataclass(frozen=True, kw_only=True)
class Hook(Entry):
    """Text that is added to a stock file. With no anchor, it goes to the end of the file."""

    text: str
    before: str = ""
    after: str = ""
    replace: str = ""
    under: str = ""

    def __post_init__(self) -> None:
        anchors = sum(map(bool, (self.before, self.after, self.replace)))
        if anchors > 1 or (self.within and not anchors):
            raise ValueError(f"{self.name} needs exactly one of before, after and replace")

    @property
    def anchor(self) -> str:
        return self.before or self.after or self.replace


@dataclass(frozen=True, kw_only=True)
class Assumption(Entry):
    that: str
    in_order: Sequence[str] = ()
    each: Sequence[str] = ()
    only_as: Sequence[str] = ()
    only_in: Sequence[str] = ()
    matched_by: str = ""

    def __post_init__(self) -> None:
        if bool(self.in_order) == bool(self.each):
            raise ValueError(f"{self.name} needs exactly one of in_order and each")
        if str in map(type, (self.in_order, self.each, self.only_as, self.only_in)):
            raise ValueError(f"{self.name} has a string in place of a list")


@dataclass
class Table:
    hooks: list[Hook] = field(default_factory=list)
    assumptions: list[Assumption] = field(default_factory=list)
    releases: list[str] = field(default_factory=list)
    """The kernel releases that the table is known to fit."""


class Misfit(Exception):
    """The tree is not as an entry of the table expects. The text says where and how."""

    def __init__(self, entry: Entry, how: str) -> None:
        super().__init__(how)
        self.entry = entry


_Entry = TypeVar("_Entry", bound=Entry)


def load(paths: Iterable[Path]) -> Table:
    table = Table()
    for path in paths:
        try:
            document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
            _extend(table.hooks, Hook, path, document.pop("hook", {}))
            _extend(table.assumptions, Assumption, path, document.pop("assumption", {}))
            table.releases += document.pop("releases", [])
            if document:
                raise ValueError(f"{', '.join(document)} is no kind of entry")
        except (AttributeError, TypeError, ValueError) as error:
            raise PibeError(f"{path} is not a table of hooks: {error}") from None
    return table


def _extend(entries: list[_Entry], kind: type[_Entry], path: Path, new: dict[str, Any]) -> None:
    for name, fields in new.items():
        if any(entry.name == name for entry in entries):
            raise ValueError(f"another file has {name} too")
        features = {key: Feature(**fields[key]) for key in ("only_if", "unless") if key in fields}
        entries.append(kind(name=name, source=path, **(fields | features)))
