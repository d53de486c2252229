# SPDX-License-Identifier: GPL-2.0
"""Check what PIBE assumes of a tree, on its files as they are with the hooks in."""

import re
from collections.abc import Mapping
from itertools import pairwise

from pibe.installer.table import Assumption, Misfit
from pibe.installer.tokens import WILDCARD, Code, NotOnce, parse

# Lines that only inform objtool. Releases add them freely, and they make no instruction.
_ANNOTATION = re.compile(r"^[ \t]*(?:ANNOTATE|UNWIND_HINT)_\w+[ \t]*$", re.MULTILINE)


def check(assumption: Assumption, files: Mapping[str, str]) -> None:
    """Check that the tree meets an assumption.

    `files` has the text of the file that the assumption names, or of each file in its directory.
    """
    try:
        for name, text in files.items():
            if assumption.in_order:
                _check_order(assumption, _parse(name, text))
            elif any(_may_have(text, pattern) for pattern in assumption.each) and (
                name == assumption.file or _may_have(text, assumption.within)
            ):
                _check_uses(assumption, _parse(name, text))
    except NotOnce as error:
        raise Misfit(assumption, str(error)) from None


def _parse(name: str, text: str) -> Code:
    return parse(name, _ANNOTATION.sub("", text) if name.endswith(".S") else text)


def _may_have(text: str, pattern: str) -> bool:
    """Search quickly for the pattern's words, so that few files need to be split into tokens."""
    words = re.findall(r"\w+", pattern.replace(WILDCARD, " "))
    return all(word in text for word in sorted(words, key=len, reverse=True))


def _check_order(assumption: Assumption, code: Code) -> None:
    found = [code.find_once(pattern, assumption.within) for pattern in assumption.in_order]
    for first, second in pairwise(found):
        if second.start < first.stop:
            how = f"{code.name} has `{code.spell(second)}` before `{code.spell(first)}`"
            raise Misfit(assumption, how)


def _check_uses(assumption: Assumption, code: Code) -> None:
    if code.name in assumption.only_in:
        return
    if code.name == assumption.file or not assumption.within:
        scopes = [code.scope(assumption.within)]
    else:
        scopes = list(code.definitions(assumption.within))
    uses = [use for part in scopes for each in assumption.each for use in code.find(each, part)]

    homes = [home for name in assumption.only_in for home in code.definitions(name)]
    allowed = homes + [form for pattern in assumption.only_as for form in code.find(pattern)]
    for use in uses:
        if not any(use[0] in part and use[-1] in part for part in allowed):
            line = code.spell(code.lines[code.line_of[use.start]].tokens)
            raise Misfit(assumption, f"{code.name} has `{line}`")

    for home in homes if assumption.matched_by else ():
        if sum(use.start in home for use in uses) > len(code.find(assumption.matched_by, home)):
            how = f"{code.tokens[home.start]} in {code.name} lacks a {assumption.matched_by}"
            raise Misfit(assumption, how)
