# SPDX-License-Identifier: GPL-2.0
"""Read a stock file as tokens, so that neither its spacing nor its comments matter."""

import re
from typing import NamedTuple

_TOKEN = r"""(?P<token>"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'|\w+|\S)"""
_C = re.compile(rf"(?P<newline>\n)|\\\n|/\*(?s:.*?)\*/|//.*|{_TOKEN}", re.ASCII)
_SCRIPT = re.compile(rf"(?P<newline>\n)|\\\n|(?<!\S)#.*|{_TOKEN}", re.ASCII)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


class Line(NamedTuple):
    """Offsets of a logical line: a comment or a backslash may spread it over several."""

    start: int
    end: int
    tokens: range


class Code:
    """A file's tokens. Ranges of their indexes stand for its parts."""

    def __init__(self, name: str, text: str) -> None:
        self.name = name
        self.text = text
        self.is_c = name.endswith((".c", ".h"))
        self._syntax = _C if self.is_c or name.endswith(".S") else _SCRIPT
        self.tokens: list[str] = []
        self.spans: list[tuple[int, int]] = []
        self.lines: list[Line] = []
        self.line_of: list[int] = []

        start = first = 0
        for found in self._syntax.finditer(text + "\n"):
            if found.lastgroup == "token":
                self.tokens.append(found[0])
                self.spans.append(found.span())
                self.line_of.append(len(self.lines))
            elif found.lastgroup == "newline":
                end = min(found.end(), len(text))
                self.lines.append(Line(start, end, range(first, len(self.tokens))))
                start, first = end, len(self.tokens)
        self.whole = range(len(self.tokens))

    def line_number(self, token: int) -> int:
        return self.text.count("\n", 0, self.spans[token][0]) + 1

    def find(self, anchor: str, scope: range) -> list[range]:
        """Return each place in `scope` that has the tokens of `anchor`."""
        wanted = Code(self.name, anchor).tokens
        return [
            range(at, at + len(wanted))
            for at in scope[: max(0, len(scope) - len(wanted) + 1)]
            if self.tokens[at] == wanted[0] and self.tokens[at : at + len(wanted)] == wanted
        ]

    def definitions(self, name: str) -> list[range]:
        """Return each function, macro, structure or table that is defined under `name`."""
        ends = (
            (use.start, self._end_of_definition(use.start)) for use in self.find(name, self.whole)
        )
        return [range(start, end) for start, end in ends if end]

    def _end_of_definition(self, name: int) -> int | None:
        line = self.lines[self.line_of[name]].tokens
        lead = "".join(self.tokens[line.start : name])
        if lead == "#define":
            return line.stop
        if lead == ".macro":
            return self._next(name, "endm")
        if re.fullmatch(r"SYM_\w*START\w*\(", lead):
            closers = (use.start for use in self.find(self.tokens[name], self.whole[name + 1 :]))
            return next(
                (at for at in closers if re.match(r"SYM_\w+_END", self.tokens[at - 2])), None
            )

        # A name, perhaps parameters or a size, and then a body.
        body = name + 1
        while self.tokens[body : body + 1] in (["("], ["["], ["="]):
            body = self._after_group(body) if self.tokens[body] != "=" else body + 1
        if self.tokens[body : body + 1] == ["{"]:
            return self._after_group(body)
        return None

    def depth(self, part: range) -> int:
        """Return how many braces `part` leaves open."""
        tokens = self.tokens[part.start : part.stop]
        return tokens.count("{") - tokens.count("}")

    def _next(self, start: int, token: str) -> int | None:
        return next((at for at in self.whole[start:] if self.tokens[at] == token), None)

    def _after_group(self, start: int) -> int:
        opener = self.tokens[start]
        depth = 0
        for at in self.whole[start:]:
            depth += (self.tokens[at] == opener) - (self.tokens[at] == _CLOSERS[opener])
            if not depth:
                return at + 1
        return len(self.tokens)
