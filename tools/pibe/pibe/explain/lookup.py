# SPDX-License-Identifier: GPL-2.0
"""Find the one function that a name on the command line means."""

import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from typing import NamedTuple

from pibe.explain.builds import LinkFiles
from pibe.explain.decisions import bare, parent, parse_chain, read_decisions
from pibe.explain.link import Link
from pibe.support.errors import PibeError

# Backtraces add an offset and a module, and prose adds parentheses.
_QUERY = re.compile(
    r"\s*(?:(?:\./)?(?P<file>[^:\s]+):)?(?P<name>[^:/\s(+]+)(?:\(\)|\+\S+)?(?: +\[\S+\])?\s*"
)
_MAX_LISTED = 20


class Subject(NamedTuple):
    link: Link
    name: str
    """FILE:NAME, or the symbol of assembly."""
    symbols: list[str]
    """Its symbols: several for a static function in a header, and none if it is always inlined."""


def find_function(links: Sequence[LinkFiles], query: str) -> Subject:
    parts = _QUERY.fullmatch(query)
    if not parts:
        raise PibeError(f"{query!r} is no function's name; give NAME or FILE:NAME")
    file, name = parts["file"], parent(parts["name"])

    def is_in_file(subject: Subject) -> bool:
        ours, typed = "/" + subject.name.rpartition(":")[0], "/" + file.removeprefix("/")
        return ours != "/" and (ours.endswith(typed) or typed.endswith(ours))

    # A distribution has thousands of modules. Few of their records hold the name at all.
    named = [
        subject
        for files in links
        if not files.is_module or name.encode() in files.report("decisions").read_bytes()
        for subject in _named(Link(files), name)
    ]
    fitting = list(filter(is_in_file, named)) if file else named
    # A header's function is inlined into many links, and defined in few.
    fitting = [subject for subject in fitting if subject.symbols] or fitting
    if len({subject.name for subject in fitting}) == 1:
        return fitting[0]
    if fitting:
        raise PibeError(f"several functions are called {name}; give one of{_list(fitting)}")
    if named:
        raise PibeError(f"{file} has no function {name}; give one of{_list(named)}")
    raise _unknown(links, name)


def _named(link: Link, name: str) -> Iterator[Subject]:
    decisions = link.decisions
    names = {s.name for s in decisions.sources if name in s.symbols or bare(s.name) == name}
    inlined_by_compiler = {
        place.function
        for rows in decisions.rows.values()
        for row in rows
        if f":{name}:" in row.chain
        for place in parse_chain(row.chain)
        if bare(place.function) == name
    }
    for each in sorted(names | inlined_by_compiler):
        yield Subject(link, each, [s.symbols[0] for s in decisions.sources if s.name == each])
    if not names and link.function(name):
        yield Subject(link, name, [link.own_symbol(name)])


def _list(subjects: Sequence[Subject]) -> str:
    lines = [f"{subject.name}  (in {subject.link.files.binary.name})" for subject in subjects]
    more = [f"and {len(lines) - _MAX_LISTED} more"] * (len(lines) > _MAX_LISTED)
    return "".join(f"\n  {line}" for line in [*lines[:_MAX_LISTED], *more])


def _unknown(links: Sequence[LinkFiles], name: str) -> PibeError:
    sources = (s for files in links for s in read_decisions(files.report("decisions")).sources)
    known = {each for source in sources for each in (*source.symbols, bare(source.name))}
    close = get_close_matches(name, [each for each in known if "." not in each], cutoff=0.8)
    missing = f"the build in {links[0].binary.parent} has no function {name}"
    if close:
        return PibeError(f"{missing}; did you mean {' or '.join(close)}?")
    return PibeError(
        f"{missing}; if the compiler inlined it everywhere, or it is a macro, ask about a caller"
    )
