# SPDX-License-Identifier: GPL-2.0
"""Read and write profiles. Documentation/pibe/profile-format.rst describes the format."""

from __future__ import annotations

import hashlib
import io
import re
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple, TypeVar

from pibe_kbuild.dispatch import warn
from pibe_kbuild.errors import ProfileError as ProfileError
from pibe_kbuild.profile_file import COPY_AGAIN, RECORD, plain_text, read_file
from pibe_kbuild.profile_file import MAX_BYTES as MAX_BYTES

FORMAT = 1
KINDS = ("direct", "builtin", "asm", "indirect", "static")
MAX_COUNT = 2**64 - 1
MAX_LINE_BYTES = 2**16

_MAX_DIGITS = len(str(MAX_COUNT))
_NUMBER = rf"[0-9]{{1,{_MAX_DIGITS}}}"
_CONTROL = r"\x00-\x1f\x7f-\x9f"
_WORD = rf'[^{_CONTROL} ":>]+'
_FUNCTION = rf"{_WORD}(?::{_WORD})?"
_OFFSET = r"[0-9]+(?:\.[0-9]+)?"
# Each column's pattern, and what to tell someone whose field does not match it.
_COLUMNS = {
    "count": (_NUMBER, "a whole number"),
    "caller": (_FUNCTION, "FILE:NAME or NAME"),
    "callee": (_FUNCTION, "FILE:NAME or NAME"),
    "place": (
        rf"{_OFFSET}(?:>{_FUNCTION}:{_OFFSET})*",
        "OFFSET[.DISCRIMINATOR], then >FILE:NAME:OFFSET[.DISCRIMINATOR] for each inlined frame",
    ),
    "kind": ("|".join(KINDS), f"one of {', '.join(KINDS)}"),
}
_EDGE = re.compile("\t".join(f"(?:{pattern})" for pattern, _ in _COLUMNS.values()))
_KEYS = ("pibe-profile", "kernel", "source", "dropped", "edges")
_HEADER = re.compile(rf"#\s*({'|'.join(_KEYS)})\s+(\S+)")

_Key = TypeVar("_Key")


class Edge(NamedTuple):
    caller: str
    callee: str
    place: str
    kind: str

    def inlined_frames(self) -> list[str]:
        """Return the functions that were inlined between caller and callee, outermost first."""
        return [frame.rpartition(":")[0] for frame in self.place.split(">")[1:]]


@dataclass
class Profile:
    """How often each call edge ran, and where those counts came from.

    Two profiles are equal if they say the same, however their files were written.
    """

    counts: dict[Edge, int] = field(default_factory=dict)  # none is zero
    kernels: set[str] = field(default_factory=set)
    sources: set[str] = field(default_factory=set)
    dropped: int = 0
    # The file that this was read from, and the first line there of each edge.
    path: str = field(default="", compare=False)
    sha256: str = field(default="", compare=False)
    lines: dict[Edge, int] = field(default_factory=dict, compare=False)


class Rows(NamedTuple):
    """A file's headers, and its edge lines in columns. An edge may have several rows."""

    headers: Profile  # without counts
    edge_ids: list[int]
    counts: list[int]
    gaps: Counter[int]  # how many other lines stand just before a row

    def lines(self) -> list[int]:
        """Return the line number of each row."""
        return list(accumulate(1 + self.gaps.get(row, 0) for row in range(len(self.counts))))


class Parser:
    """Parses profiles, and gives each distinct edge a number.

    An edge that it has met before, in any file, costs a single look-up.
    """

    def __init__(self) -> None:
        # The key is the edge's line, from after the count's tab up to and including the newline.
        self._ids: dict[bytes, int] = {}

    @property
    def edge_count(self) -> int:
        return len(self._ids)

    def edges(self) -> list[Edge]:
        """Return all the edges so far, indexed by their ids."""
        return [Edge._make(map(sys.intern, key[:-1].decode().split("\t"))) for key in self._ids]

    def parse(self, content: bytes, path: str) -> Rows:
        """Check `content`, which may be in gzip, and return its rows. `path` is for messages."""
        text = plain_text(content, path)
        headers: list[_Header] = []
        edge_ids: list[int] = []
        counts: list[int] = []
        gaps: Counter[int] = Counter()
        other_lines = 0
        malformed: tuple[int, str] | None = None

        # A fleet's merge spends most of its time here, so a known edge calls no Python function.
        known_id = self._ids.get
        for line in io.BytesIO(text):
            digits, _, key = line.partition(b"\t")
            edge_id = known_id(key)
            if edge_id is None or not digits.isdigit() or len(digits) > _MAX_DIGITS:
                number = len(counts) + other_lines + 1
                edge_text = _take_header(path, number, line, headers)
                if not _EDGE.fullmatch(edge_text):
                    if edge_text and not malformed:
                        malformed = number, edge_text
                    gaps[len(counts)] += 1
                    other_lines += 1
                    continue
                digits, _, key = f"{edge_text}\n".encode().partition(b"\t")
                edge_id = self._ids.setdefault(key, len(self._ids))
            edge_ids.append(edge_id)
            counts.append(int(digits))

        # The version comes first: a newer format's lines need not look like ours.
        _check_version(path, headers)
        if malformed:
            raise _diagnose(path, *malformed)
        rows = Rows(_read_headers(path, headers), edge_ids, counts, gaps)
        _check_counts(rows)
        _check_complete(rows, headers)
        _check_last_header(path, text, headers)
        _warn_if_unbalanced(path, headers)
        return rows


def read_profile(path: Path) -> Profile:
    return parse_profile(read_file(path), str(path))


def parse_profile(content: bytes, path: str) -> Profile:
    """Return the sum of all the profiles in `content`. `path` is for messages."""
    parser = Parser()
    rows = parser.parse(content, path)
    profile = rows.headers
    profile.sha256 = hashlib.sha256(content).hexdigest()
    edges = parser.edges()
    for edge_id, count, line in zip(rows.edge_ids, rows.counts, rows.lines()):
        if count:
            edge = edges[edge_id]
            profile.counts[edge] = profile.counts.get(edge, 0) + count
            profile.lines.setdefault(edge, line)
    return profile


def build_profile(
    edges: Iterable[tuple[Edge, float]], *, kernel: str, source: str, dropped: int = 0
) -> Profile:
    """Add up the counts of equal edges, then round them, and leave out those that come to zero."""
    sums: dict[Edge, float] = {}
    for edge, count in edges:
        sums[edge] = sums.get(edge, 0) + count
    counts = {edge: round(count) for edge, count in sums.items() if round(count)}
    return Profile(counts, {kernel}, {source}, dropped)


def overlap(first: Mapping[_Key, int], second: Mapping[_Key, int]) -> float:
    """Return the weight that two sets of counts share once each is scaled to a total of 1."""
    first_total, second_total = sum(first.values()), sum(second.values())
    shared = sum(
        min(count * second_total, second.get(key, 0) * first_total) for key, count in first.items()
    )
    return shared / (first_total * second_total) if shared else 0.0


def format_profile(profile: Profile) -> bytes:
    """Return the canonical text: hottest edge first, and equal counts ordered by their text."""
    edges = sorted((-count, "\t".join(edge)) for edge, count in profile.counts.items())
    headers = [
        f"# pibe-profile {FORMAT}",
        *(f"# kernel {kernel}" for kernel in sorted(profile.kernels)),
        *(f"# source {source}" for source in sorted(profile.sources)),
        f"# dropped {profile.dropped}",
        f"# edges {len(edges)}",
    ]
    content = io.BytesIO()
    content.writelines(f"{header}\n".encode() for header in headers)
    content.writelines(f"{-negated}\t{text}\n".encode() for negated, text in edges)
    return content.getvalue()


def warn_if_dropped(profile: Profile) -> None:
    if profile.dropped:
        warn(
            f"{profile.path}: {profile.dropped} events were dropped while recording, "
            "so some counts are too low; record again with more slots (pibe.slots= for counters)"
        )


class _Header(NamedTuple):
    line: int
    key: str
    value: str


def _take_header(path: str, number: int, raw_line: bytes, headers: list[_Header]) -> str:
    """Add the line's header, if it has one, and return what is left to be read as an edge."""
    if len(raw_line) > MAX_LINE_BYTES:
        cause = f"the line is longer than the limit of {MAX_LINE_BYTES >> 10} KiB"
        raise ProfileError(path, number, cause, "check that this file is a profile")
    line = raw_line.decode().strip()
    if "#" not in line:
        return line
    # cat glues a profile's first line to the last edge of one without a final newline.
    edge_text = "" if line.startswith("#") else line.partition("# pibe-profile ")[0]
    if header := _HEADER.fullmatch(line, len(edge_text)):
        headers.append(_Header(number, *header.groups()))
    return edge_text


def _read_headers(path: str, headers: list[_Header]) -> Profile:
    for line, key, value in headers:
        if re.search(f"[{_CONTROL}]", value):
            raise _malformed(path, line, f"'# {key}'", value, "free of control characters")
    return Profile(
        kernels={header.value for header in headers if header.key == "kernel"},
        sources={header.value for header in headers if header.key == "source"},
        dropped=_add_up(path, headers, "dropped"),
        path=path,
    )


def _check_version(path: str, headers: list[_Header]) -> None:
    versions = [header for header in headers if header.key == "pibe-profile"]
    if not versions:
        cause = f"there is no '# pibe-profile {FORMAT}' header, so this is not a PIBE profile"
        raise ProfileError(path, 1, cause, f"keep the # lines when you filter one, or {RECORD}")
    for line, _, value in versions:
        version = _number(path, line, "format version", value)
        if version > FORMAT:
            cause = f"format {version} is newer than format {FORMAT}, which this PIBE reads"
            raise ProfileError(path, line, cause, "upgrade PIBE, and run 'pibe install' again")
        if version < FORMAT:
            raise ProfileError(path, line, f"there is no format {version}", COPY_AGAIN)


def _add_up(path: str, headers: list[_Header], key: str) -> int:
    total = 0
    for header in headers:
        if header.key == key:
            total += _number(path, header.line, f"'# {key}' count", header.value)
            if total > MAX_COUNT:
                raise _too_large(path, header.line, f"'# {key}' count")
    return total


def _number(path: str, line: int, what: str, text: str) -> int:
    if re.fullmatch(_NUMBER, text):
        return int(text)
    if text.isascii() and text.isdigit():
        raise _too_large(path, line, what)
    raise _malformed(path, line, what, text, "a whole number")


def _check_counts(rows: Rows) -> None:
    if sum(rows.counts) <= MAX_COUNT:
        return
    merged: Counter[int] = Counter()
    for edge_id, count, line in zip(rows.edge_ids, rows.counts, rows.lines()):
        merged[edge_id] += count
        if merged[edge_id] > MAX_COUNT:
            what = "count" if count > MAX_COUNT else "count, merged with this edge's others,"
            raise _too_large(rows.headers.path, line, what)


def _diagnose(path: str, number: int, line: str) -> ProfileError:
    """Say what is wrong with a line that is not an edge."""
    fields = line.split("\t")
    missing = len(_COLUMNS) - len(fields)
    kind_is_cut = any(kind.startswith(fields[-1]) for kind in KINDS) and fields[-1] not in KINDS
    ends_early = missing > 0 and fields[-1] not in KINDS
    if fields[0].isdigit() and (ends_early or (missing == 0 and kind_is_cut)):
        column = list(_COLUMNS)[len(fields) - 1]
        cause = f"the line is cut off at its {column}, so the profile is truncated or malformed"
        return ProfileError(path, number, cause, COPY_AGAIN)
    if missing:
        cause = f"malformed line: expected {len(_COLUMNS)} fields, found {len(fields)}"
        return ProfileError(path, number, cause, f"give {', '.join(_COLUMNS)}, separated by tabs")
    _number(path, number, "count", fields[0])
    return next(
        _malformed(path, number, column, text, expected)
        for (column, (pattern, expected)), text in zip(_COLUMNS.items(), fields)
        if not re.fullmatch(pattern, text)
    )


def _check_complete(rows: Rows, headers: list[_Header]) -> None:
    def refuse(cause: str, remedy: str) -> ProfileError:
        last_line = rows.lines()[-1] if rows.counts else headers[-1].line
        return ProfileError(rows.headers.path, last_line, cause, remedy)

    promised = _add_up(rows.headers.path, headers, "edges")
    if len(rows.counts) < promised:
        raise refuse(
            f"the profile is truncated: '# edges' promises {promised} edge lines, "
            f"and it ends here after {len(rows.counts)}",
            f"{COPY_AGAIN}, or delete the '# edges' line if you filtered it on purpose",
        )
    if not any(rows.counts):
        cause = "all counts are zero" if rows.counts else "it has no edges"
        remedy = "count while the workload runs, as 'pibe record -o FILE -- COMMAND' does"
        raise refuse(f"the profile is empty: {cause}", remedy)


def _check_last_header(path: str, text: bytes, headers: list[_Header]) -> None:
    """Refuse a concatenation that is cut off among the headers of its last profile."""
    unended = text[text.rfind(b"\n") + 1 :].decode()
    if not unended.startswith("#"):
        return
    keys = Counter(header.key for header in headers)
    lacks_value = any(f"# {key} ".startswith(unended) for key in _KEYS)
    if lacks_value or 0 < keys["edges"] < keys["pibe-profile"]:
        cause = "the line is cut off among the headers, so the profile is truncated"
        raise ProfileError(path, text.count(b"\n") + 1, cause, COPY_AGAIN)


def _warn_if_unbalanced(path: str, headers: list[_Header]) -> None:
    """Warn about a concatenation of profiles whose counts are in different units.

    Lines may come in any order, so its parts cannot be told apart and scaled afterwards.
    """
    parts = sum(header.key == "pibe-profile" for header in headers)
    sources = Counter(header.value for header in headers if header.key == "source")
    if len(sources) > 1 and min(sources.values()) < parts:
        warn(
            f"{path}: profiles from {' and '.join(sorted(sources))} were concatenated, so the "
            "source with the larger counts drowns the rest; give the files to 'pibe merge' instead"
        )


def _malformed(path: str, line: int, what: str, text: str, expected: str) -> ProfileError:
    shown = repr(text[:80]) + "..." * (len(text) > 80)
    return ProfileError(path, line, f"malformed {what} {shown}", f"it must be {expected}")


def _too_large(path: str, line: int, what: str) -> ProfileError:
    return ProfileError(path, line, f"the {what} does not fit in 64 bits", "scale the counts down")
