# SPDX-License-Identifier: GPL-2.0
"""Take PIBE's lines out of a stock file, wherever other changes have moved them.

This needs no anchor and no context, so it works on whatever an earlier PIBE left.
"""

import difflib
import re
from collections.abc import Sequence
from typing import NamedTuple

from pibe.support.errors import PibeError

_MENTION = re.compile("pibe", re.IGNORECASE)


class Edit(NamedTuple):
    """A change of whole lines: `ours` replace `stock`, which is empty for a plain insertion."""

    stock: str
    ours: str


def split_lines(text: str) -> list[str]:
    """Split at newlines only. str.splitlines() would also split at a form feed."""
    return re.findall(r".*\n|.+", text)


def between(before: str, after: str) -> tuple[Edit, ...]:
    old, new = split_lines(before), split_lines(after)
    found = []
    for kind, first, last, start, end in difflib.SequenceMatcher(None, old, new).get_opcodes():
        # Where a hook ends like the stock lines above it, a diff may take those for its start.
        while kind == "insert" and new[start : start + 1] == new[end : end + 1]:
            start, end = start + 1, end + 1
        if kind != "equal":
            found.append(Edit("".join(old[first:last]), "".join(new[start:end])))
    return tuple(found)


def undo(where: str, text: str, edits: Sequence[Edit]) -> str:
    """Return `text` without the edits. They may be gone already, if an update replaced the file."""
    restored, complete = text, True
    for edit in edits:
        restored, count = _pattern(edit.ours).subn(edit.stock.replace("\\", r"\\"), restored, 1)
        complete &= bool(count)
    if complete:
        return restored
    for line in split_lines(restored):
        if _MENTION.search(line):
            raise PibeError(
                f"{where} has an edit in PIBE's lines, at `{line.strip()}`; "
                "undo that edit, or delete those lines, and try again"
            )
    # In a file that never names PIBE, a line like one of ours is the stock kernel's own.
    return restored if _MENTION.search(text) else text


def _pattern(ours: str) -> re.Pattern[str]:
    """Match these lines however they are spaced, with the blank line that came with them."""
    words = r"\s+".join(map(re.escape, ours.split()))
    above = r"\n?" if ours.startswith("\n") else ""
    below = r"\n?" if ours.endswith("\n\n") else ""
    return re.compile(rf"^{above}[ \t]*{words}[ \t]*(?:\n|\Z){below}", re.MULTILINE)
