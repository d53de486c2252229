# SPDX-License-Identifier: GPL-2.0
"""Find the one place of each hook in a stock file, and put its text there."""

from collections.abc import Sequence
from typing import NamedTuple

from pibe.installer.edits import Edit
from pibe.installer.table import Hook, Misfit
from pibe.installer.tokens import Code, NotOnce

_STATEMENT_STARTS_AFTER = (";", "{", "}", ":", ",")


class _Splice(NamedTuple):
    """The lines of the stock file from offset `start` to `end` give way to `text`."""

    start: int
    end: int
    text: str


def apply(code: Code, hooks: Sequence[Hook]) -> tuple[str, tuple[Edit, ...]]:
    """Return the file with the hooks, and the edits by which they can be taken out again."""
    splices = [(_splice(code, hook), hook) for hook in hooks]
    pieces, edits, done = [], [], 0
    for (start, end, text), hook in sorted(splices, key=lambda each: each[0][:2]):
        if start < done:
            raise Misfit(hook, f"another hook changes the same line of {code.name}")
        pieces += [code.text[done:start], text]
        edits.append(Edit(code.text[start:end], text))
        done = end
    return "".join(pieces) + code.text[done:], tuple(edits)


def _splice(code: Code, hook: Hook) -> _Splice:
    lines = hook.text if hook.text.endswith("\n") else hook.text + "\n"
    if not hook.anchor:
        end = code.text.rfind("\n") + 1
        return _Splice(end, end, lines)

    try:
        anchor = code.find_once(hook.anchor, hook.within)
    except NotOnce as error:
        raise Misfit(hook, str(error)) from None
    if fault := _fault_of_place(code, hook, anchor):
        where = f"{code.name}:{code.line_number(anchor.start)}"
        raise Misfit(hook, f"`{code.spell(anchor)}` at {where} {fault}")

    if hook.replace:
        start, end = code.spans[anchor[0]][0], code.spans[anchor[-1]][1]
        first = code.text.rfind("\n", 0, start) + 1
        last = code.text.find("\n", end) + 1 or len(code.text)
        return _Splice(first, last, code.text[first:start] + hook.text + code.text[end:last])
    if hook.after:
        end = code.lines[code.line_of[anchor[-1]]].end
        return _Splice(end, end, lines)
    # A comment stays with the line that it is about.
    number = code.line_of[anchor[0]]
    while number and _is_comment(code, number - 1):
        number -= 1
    return _Splice(code.lines[number].start, code.lines[number].start, lines)


def _is_comment(code: Code, number: int) -> bool:
    line = code.lines[number]
    return not line.tokens and not code.text[line.start : line.end].isspace()


def _fault_of_place(code: Code, hook: Hook, anchor: range) -> str | None:
    """Return what is wrong with the hook's place, or None.

    This catches a hook that would compile there, but would not always run.
    """
    if hook.replace:
        return None
    edge = 0 if hook.before else -1
    if code.lines[code.line_of[anchor[edge]]].tokens[edge] != anchor[edge]:
        return f"does not {'start' if hook.before else 'end'} its line"
    if not hook.within:
        return None

    place = anchor.start if hook.before else anchor.stop
    conditions, tokens = _split_off_directives(code, range(code.scope(hook.within).start, place))
    if conditions != ([hook.under] if hook.under else []):
        return f"is under {' and '.join(conditions) or 'no #if'}"
    if code.name.endswith((".c", ".h")):
        statement = hook.text.lstrip("\n")
        indentation = len(statement) - len(statement.lstrip("\t"))
        depth = tokens.count("{") - tokens.count("}")
        if depth != indentation or tokens[-1] not in _STATEMENT_STARTS_AFTER:
            return "has moved into or out of a condition or loop"
    return None


def _split_off_directives(code: Code, part: range) -> tuple[list[str], list[str]]:
    """Return the #if lines that `part` leaves open, and its tokens that are in no directive."""
    conditions: list[str] = []
    tokens: list[str] = []
    for line in code.lines[code.line_of[part[0]] : code.line_of[part[-1]] + 1]:
        words = [code.tokens[at] for at in line.tokens if at in part]
        if words[:1] != ["#"]:
            tokens += words
        elif words[1:2] in (["if"], ["ifdef"], ["ifndef"]):
            conditions.append(code.spell(line.tokens))
        elif words[1:2] in (["else"], ["elif"]):
            conditions[-1:] = [code.spell(line.tokens)]
        elif words[1:2] == ["endif"]:
            del conditions[-1:]
    return conditions, tokens
