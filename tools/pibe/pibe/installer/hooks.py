# SPDX-License-Identifier: GPL-2.0
"""Find the one place of each hook in a stock file, and put its text there."""

from collections.abc import Sequence
from typing import NamedTuple

from pibe.installer.edits import Edit
from pibe.installer.table import Hook
from pibe.installer.tokens import Code


class Misfit(Exception):
    """The tree is not as an entry of the table expects. The text says where and how."""


class _Splice(NamedTuple):
    """The lines of the stock file from offset `start` to `end` give way to `text`."""

    start: int
    end: int
    text: str


def apply(code: Code, hooks: Sequence[Hook]) -> tuple[str, tuple[Edit, ...]]:
    """Return the file with the hooks, and the edits by which they can be taken out again."""
    splices = {}
    for hook in hooks:
        try:
            splices[hook.name] = _splice(code, hook)
        except Misfit as misfit:
            raise Misfit(f"hook {hook.name} does not fit: {misfit}") from None

    pieces, edits, done = [], [], 0
    for name, (start, end, text) in sorted(splices.items(), key=lambda item: item[1][:2]):
        if start < done:
            raise Misfit(f"hook {name} does not fit: another changes the same line of {code.name}")
        pieces += [code.text[done:start], text]
        edits.append(Edit(code.text[start:end], text))
        done = end
    return "".join(pieces) + code.text[done:], tuple(edits)


def scope_of(code: Code, within: str) -> range:
    if not within:
        return code.whole
    return _only(code, code.definitions(within), f"{code.name} defines {within}")


def find_once(code: Code, within: str, anchor: str) -> range:
    place = f"{within} in {code.name}" if within else code.name
    return _only(code, code.find(anchor, scope_of(code, within)), f"{place} has `{anchor}`")


def _only(code: Code, found: Sequence[range], claim: str) -> range:
    if not found:
        raise Misfit(f"{claim} nowhere")
    if len(found) > 1:
        lines = ", ".join(str(code.line_number(each.start)) for each in found)
        raise Misfit(f"{claim} more than once (lines {lines})")
    return found[0]


def _splice(code: Code, hook: Hook) -> _Splice:
    lines = hook.text if hook.text.endswith("\n") else hook.text + "\n"
    if not hook.anchor:
        end = code.text.rfind("\n") + 1
        return _Splice(end, end, lines)

    anchor = find_once(code, hook.within, hook.anchor)
    if hook.replace:
        start, end = code.spans[anchor[0]][0], code.spans[anchor[-1]][1]
        first = code.text.rfind("\n", 0, start) + 1
        last = code.text.find("\n", end) + 1 or len(code.text)
        return _Splice(first, last, code.text[first:start] + hook.text + code.text[end:last])

    edge = 0 if hook.before else -1
    number = code.line_of[anchor[edge]]
    if code.lines[number].tokens[edge] != anchor[edge]:
        where = f"{code.name}:{code.line_number(anchor[edge])}"
        side = "before" if hook.before else "after"
        raise Misfit(f"{where} has other code {side} `{hook.anchor}`")
    if hook.after:
        return _Splice(code.lines[number].end, code.lines[number].end, lines)
    # A comment stays with the line that it is about.
    while number and _is_comment(code, number - 1):
        number -= 1
    return _Splice(code.lines[number].start, code.lines[number].start, lines)


def _is_comment(code: Code, number: int) -> bool:
    line = code.lines[number]
    return not line.tokens and not code.text[line.start : line.end].isspace()
