# SPDX-License-Identifier: GPL-2.0
"""The table of hooks, as read from its TOML files. Documentation/pibe/hooks.rst describes them."""

import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from pibe.errors import PibeError


@dataclass(frozen=True, kw_only=True)
class Feature:
    """Something that only some releases have."""

    file: str
    has: str


@dataclass(frozen=True, kw_only=True)
class Hook:
    """With no anchor, the text goes to the end of the file."""

    name: str
    file: str
    text: str
    within: str = ""
    before: str = ""
    after: str = ""
    replace: str = ""
    only_if: Feature | None = None

    def __post_init__(self) -> None:
        anchors = sum(map(bool, (self.before, self.after, self.replace)))
        if anchors > 1 or (self.within and not anchors):
            raise ValueError(f"{self.name} needs exactly one of before, after and replace")

    @property
    def anchor(self) -> str:
        return self.before or self.after or self.replace


@dataclass
class Table:
    hooks: list[Hook] = field(default_factory=list)


def load(paths: Iterable[Path]) -> Table:
    table = Table()
    for path in paths:
        try:
            document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
            for name, fields in document.pop("hook", {}).items():
                if "only_if" in fields:
                    fields["only_if"] = Feature(**fields["only_if"])
                table.hooks.append(Hook(name=name, **fields))
            if document:
                raise ValueError(f"{', '.join(document)} is no kind of entry")
        except (AttributeError, TypeError, ValueError) as error:
            raise PibeError(f"{path} is not a table of hooks: {error}") from None
    return table
