# SPDX-License-Identifier: GPL-2.0
"""Read a stock file as tokens, so that neither its spacing nor its comments matter."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

WILDCARD = "..."
"""In a pattern it stands for any part of one token."""

_TOKEN = r"""(?P<token>"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'|[\w\0]+|\S)"""
_C = re.compile(rf"(?P<newline>\n)|\\\n|/\*(?s:.*?)\*/|//.*|{_TOKEN}", re.ASCII)
_SCRIPT = re.compile(rf"(?P<newline>\n)|\\\n|(?<!\S)#.*|{_TOKEN}", re.ASCII)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


class Line(NamedTuple):
    """Offsets of a logical line: a comment or a backslash may spread it over several."""

    start: int
    end: int
    tokens: range


class NotOnce(Exception):
    """Something that a file must have once is missing from it, or ambiguous."""


class Code:
    """A file's tokens. Ranges of their indexes stand for its parts."""

    def __init__(self, name: str, text: str) -> None:
        self.name = name
        self.text = text
        self._syntax = _C if name.endswith((".c", ".h", ".S")) else _SCRIPT
        self.tokens: list[str] = []
        self.spans: list[tuple[int, int]] = []
        self.lines: list[Line] = []
        self.line_of: list[int] = []
        self._places: dict[str, list[int]] = defaultdict(list)

        start = first = 0
        for found in self._syntax.finditer(text + "\n\n"):
            if found.lastgroup == "token":
                self._places[found[0]].append(len(self.tokens))
                self.tokens.append(found[0])
                self.spans.append(found.span())
                self.line_of.append(len(self.lines))
            elif found.lastgroup == "newline":
                end = min(found.end(), len(text))
                self.lines.append(Line(start, end, range(first, len(self.tokens))))
                start, first = end, len(self.tokens)
        self.whole = range(len(self.tokens))

    def spell(self, part: range) -> str:
        return " ".join(self.text[self.spans[part[0]][0] : self.spans[part[-1]][1]].split())

    def line_number(self, token: int) -> int:
        return self.text.count("\n", 0, self.spans[token][0]) + 1

    def find(self, pattern: str, scope: range | None = None) -> list[range]:
        """Return each place that has the tokens of `pattern`."""
        scope = self.whole if scope is None else scope
        # The wildcard becomes a NUL, which stays in one token with the word beside it.
        pieces = self._syntax.finditer(pattern.replace(WILDCARD, "\0"))
        wanted = [self._spellings(piece[0]) for piece in pieces if piece.lastgroup == "token"]
        return [
            range(start, start + len(wanted))
            for start in sorted(at for token in wanted[0] for at in self._places[token])
            if scope.start <= start <= scope.stop - len(wanted)
            and all(self.tokens[at] in each for at, each in enumerate(wanted, start))
        ]

    def find_once(self, pattern: str, within: str) -> range:
        what = f"`{' '.join(pattern.split())}`" + (f" in {within}" if within else "")
        return self._only(self.find(pattern, self.scope(within)), what)

    def scope(self, within: str) -> range:
        """Return the one definition of `within`, or the whole file if that is empty."""
        if not within:
            return self.whole
        return self._only(list(self.definitions(within)), f"definition of {within}")

    def definitions(self, name: str) -> Iterator[range]:
        """Yield each function, macro, structure or table that is defined under `name`."""
        for use in self.find(name):
            if end := self._end_of_definition(use.start):
                yield range(use.start, end)

    def _spellings(self, token: str) -> set[str]:
        if "\0" not in token:
            return {token} & self._places.keys()
        return set(filter(re.compile(re.escape(token).replace("\0", ".*")).fullmatch, self._places))

    def _only(self, found: Sequence[range], what: str) -> range:
        if not found:
            raise NotOnce(f"{self.name} has no {what}")
        if len(found) > 1:
            lines = ", ".join(str(self.line_number(each.start)) for each in found)
            raise NotOnce(f"{self.name} has more than one {what} (lines {lines})")
        return found[0]

    def _end_of_definition(self, name: int) -> int | None:
        line = self.lines[self.line_of[name]].tokens
        lead = "".join(self.tokens[line.start : name])
        if lead == "#define":
            return line.stop
        if lead == ".macro":
            return self._after_next(".endm", name)
        if re.fullmatch(r"SYM_\w*START\w*\(", lead):
            return self._after_next(f"SYM_..._END({self.tokens[name]})", name)

        # A definition is a name, perhaps with parameters or a size, and then a body.
        body = name + 1
        while self.tokens[body : body + 1] in (["("], ["["], ["="]):
            body = body + 1 if self.tokens[body] == "=" else self._after_group(body)
        return self._after_group(body) if self.tokens[body : body + 1] == ["{"] else None

    def _after_next(self, pattern: str, start: int) -> int | None:
        return next((found.stop for found in self.find(pattern, self.whole[start:])), None)

    def _after_group(self, start: int) -> int:
        opener = self.tokens[start]
        depth = 0
        for at in self.whole[start:]:
            depth += (self.tokens[at] == opener) - (self.tokens[at] == _CLOSERS[opener])
            if not depth:
                return at + 1
        return len(self.tokens)


# This is cached because a build checks again and again whether its tree is current.
parse = lru_cache(maxsize=256)(Code)
