# SPDX-License-Identifier: GPL-2.0
"""Test the reader and the writer of profiles."""

import gzip
import hashlib
import tracemalloc
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pibe.support.errors import PibeError
from pibe_kbuild import profile_file
from pibe_kbuild.profile import (
    KINDS,
    MAX_COUNT,
    Edge,
    Parser,
    Profile,
    build_profile,
    format_profile,
    overlap,
    parse_profile,
    read_profile,
)
from support.paths import DATA

STORED = DATA / "format-1.profile"
CLEAN = STORED.read_bytes()
HEAD = b"# pibe-profile 1\n"
REST = b"\ta.c:f\tb.c:g\t1\tdirect\n"
BOM = "\ufeff".encode()

seeded = settings(derandomize=True, database=None, deadline=None)
words = st.text("ab_./-#é0", min_size=1, max_size=4)
functions = words | st.builds("{}:{}".format, words, words)
offsets = st.sampled_from(["0", "12", "12.2"])
frames = st.lists(st.builds(">{}:{}".format, functions, offsets), max_size=2).map("".join)
places = st.builds("{}{}".format, offsets, frames)
edges = st.builds(Edge, functions, functions, places, st.sampled_from(KINDS))
profiles = st.builds(
    Profile,
    st.dictionaries(edges, st.integers(1, 2**60), min_size=1, max_size=8),
    st.sets(st.sampled_from(["6.12.1", "6.12.2-rt+"])),
    st.sets(st.sampled_from(["counters", "lbr"])),
    st.integers(0, 2**60),
)


def parse(content):
    return parse_profile(content, "p")


def test_stored_format_1_opens_whole():
    profile = read_profile(STORED)
    assert (profile.kernels, profile.sources, profile.dropped) == ({"6.12.122"}, {"counters"}, 3)
    assert list(profile.counts.values()) == [5_000_000_000, 1200, 1200, 900, 40, 7, 1]
    assert {edge.kind for edge in profile.counts} == set(KINDS)
    assert profile.lines[Edge("fs/read_write.c:vfs_read", "[unknown]", "20", "indirect")] == 12
    assert profile.sha256 == hashlib.sha256(CLEAN).hexdigest()
    assert format_profile(profile) == CLEAN


@seeded
@given(profiles, st.data())
def test_how_a_file_was_saved_does_not_matter(profile, data):
    extras = [b"", b" \t", b"# a note", b"##", b"# edges of interest", b"# cpu zen5"]
    lines = data.draw(st.permutations(format_profile(profile).splitlines() + extras))
    newline = data.draw(st.sampled_from([b"\n", b"\r\n", b"\r", b" \n"]))
    start = data.draw(st.sampled_from([b"", BOM]))
    end = data.draw(st.sampled_from([b"", newline]))
    pack = data.draw(st.sampled_from([bytes, gzip.compress]))
    assert parse(pack(start + newline.join(lines) + end)) == profile


@seeded
@given(profiles, profiles, st.sampled_from([b"\n", b"", BOM, b"\r\n" + BOM]))
def test_concatenation_is_the_merge(first, second, joint):
    merged = parse(joint.join(format_profile(each).rstrip() for each in (first, second, first)))
    assert merged == Profile(
        Counter(first.counts) + Counter(second.counts) + Counter(first.counts),
        first.kernels | second.kernels,
        first.sources | second.sources,
        2 * first.dropped + second.dropped,
    )


def test_every_truncation_is_refused():
    for length in range(len(CLEAN) - 1):
        with pytest.raises(PibeError, match=r"^p:\d+: "):
            parse(CLEAN[:length])


def test_every_cut_within_a_line_of_a_second_profile_is_refused():
    for length in range(1, len(CLEAN) - 1):
        if CLEAN[length - 1 : length] != b"\n":
            with pytest.raises(PibeError, match=r"^p:\d+: .*truncated"):
                parse(CLEAN + CLEAN[:length])


def test_concatenated_sources_bring_a_warning(capsys):
    sampled = CLEAN.replace(b"counters", b"lbr")
    mixed = format_profile(parse(CLEAN + sampled))
    assert "counters and lbr were concatenated" in capsys.readouterr().err
    for content in (CLEAN * 2, mixed, mixed * 2):
        parse(content)
    assert not capsys.readouterr().err


def test_concatenated_edge_headers_add_up():
    with pytest.raises(PibeError, match=r"^p:23: .*promises 14 .* after 13"):
        parse(CLEAN + b"".join(CLEAN.splitlines(keepends=True)[:-1]))


@settings(seeded, max_examples=1000)
@given(st.integers(0, len(CLEAN)), st.integers(0, 30), st.text("\t\n #:>.-09²d\0", max_size=4))
def test_damage_gives_a_profile_or_one_line(start, length, junk):
    try:
        profile = parse(CLEAN[:start] + junk.encode() + CLEAN[start + length :])
    except PibeError as error:
        assert str(error).startswith("p:") and "; " in str(error) and "\n" not in str(error)
    else:
        assert parse(format_profile(profile)) == profile


def test_filtered_profile_is_accepted_without_its_edges_header():
    filtered = b"".join(CLEAN.splitlines(keepends=True)[:7])
    with pytest.raises(PibeError, match=r"^p:7: .*truncated.*delete the '# edges' line"):
        parse(filtered)
    assert len(parse(filtered.replace(b"# edges 7\n", b"")).counts) == 2


def test_zero_counts_are_left_out_and_the_largest_count_is_kept():
    profile = parse(HEAD + b"0\tx\ty\t1\tasm\n%d" % MAX_COUNT + REST)
    assert profile.counts == {Edge("a.c:f", "b.c:g", "1", "direct"): MAX_COUNT}


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        (b"", 1, "is empty"),
        (BOM + b"\r\n\n", 1, "is empty"),
        (HEAD + b"# edges 0\n", 2, "no edges"),
        (HEAD + b"0" + REST, 2, "all counts are zero"),
        (b"1" + REST, 1, "no '# pibe-profile 1' header"),
        (b"a new kind of line\n# pibe-profile 2\n", 2, "format 2 is newer"),
        (CLEAN + b"# pibe-profile 10\n", 13, "format 10 is newer"),
        (b"# pibe-profile 0\n", 1, "no format 0"),
        (b"# pibe-profile one\n", 1, "malformed format version"),
        (HEAD + b"# caf\xe9\n", 2, "not UTF-8"),
        (CLEAN.decode().encode("utf-16"), 1, "not UTF-8"),
        (CLEAN + gzip.compress(CLEAN, mtime=0), 13, "all in gzip"),
        (gzip.compress(CLEAN[:-3], mtime=0), 12, "cut off"),
        (HEAD + b"# kernel 6\x1b[2J\n", 2, "control characters"),
        (HEAD + "1\tf\x9b2J\tg\t1\tdirect\n".encode(), 2, "malformed caller"),
        (HEAD + b"1\tf\tg\t1" + b">f:1" * 20_000 + b"\tdirect\n", 2, "limit of 64 KiB"),
        (CLEAN + bytes(100), 13, "binary"),
        (HEAD + b"# edges many\n", 2, "malformed '# edges' count"),
        (HEAD + b"-1" + REST, 2, "malformed count '-1'"),
        (HEAD + b"1,200" + REST, 2, "malformed count '1,200'"),
        (HEAD + "١".encode() + REST, 2, "malformed count"),  # noqa: RUF001
        (HEAD + b"1\ta.c:\tg\t1\tdirect\n", 2, "malformed caller 'a.c:'"),
        (HEAD + b"1\tf\t\t1\tdirect\n", 2, "malformed callee ''"),
        (HEAD + b"1\tf\tg\t1>a.h:h\tdirect\n", 2, "malformed place"),
        (HEAD + b"1\tf\tg\t1\ttail\n", 2, "malformed kind 'tail'"),
        (HEAD + b"1 f g 1 direct\n", 2, "separated by tabs"),
        (HEAD + b"1\tf\tg\tdirect\n", 2, "expected 5 fields, found 4"),
        (HEAD + b"1\tf\tg\t1\tdirect\tmore\n", 2, "expected 5 fields, found 6"),
        (HEAD + b"1\tf\tg\t1\tindir", 2, "cut off at its kind"),
        (HEAD + b"1\tfs/re" + CLEAN, 2, "cut off at its caller"),
        (HEAD + b"%d" % 2**64 + REST, 2, "64 bits"),
        (HEAD + b"9" * 5000 + REST, 2, "64 bits"),
        (HEAD + (b"%d" % 2**63 + REST) * 2, 3, "merged.*64 bits"),
        (CLEAN + b"# dropped %d\n" % MAX_COUNT, 13, "dropped.*64 bits"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusal_names_line_and_cause(content, line, cause):
    with pytest.raises(PibeError, match=f"^p:{line}: .*{cause}"):
        parse(content)


def test_missing_file_and_directory(tmp_path):
    with pytest.raises(PibeError, match=r"absent: no such profile; .*pibe record"):
        read_profile(tmp_path / "absent")
    with pytest.raises(PibeError, match="is a directory"):
        read_profile(tmp_path)


def test_size_limit(monkeypatch):
    monkeypatch.setattr(profile_file, "MAX_BYTES", len(CLEAN))
    assert len(read_profile(STORED).counts) == 7
    monkeypatch.setattr(profile_file, "MAX_BYTES", len(CLEAN) - 1)
    with pytest.raises(PibeError, match=r":12: .*larger than the limit"):
        read_profile(STORED)


def test_concatenated_gzip_files_are_all_read():
    assert parse(gzip.compress(CLEAN) * 2) == parse(CLEAN * 2)


def test_cut_or_damaged_gzip_is_refused():
    packed = gzip.compress(CLEAN, mtime=0)
    for length in range(2, len(packed)):
        with pytest.raises(PibeError, match=r"^p: the gzip data is cut off; "):
            parse(packed[:length])
    for offset in (2, 10, len(packed) // 2, len(packed) - 6):
        with pytest.raises(PibeError, match=r"^p: the gzip data is (damaged|cut off)"):
            parse(packed[:offset] + bytes([packed[offset] ^ 0xFF]) + packed[offset + 1 :])


def test_decompression_stops_at_the_limit(monkeypatch):
    monkeypatch.setattr(profile_file, "MAX_BYTES", 2**21)
    gibibyte = gzip.compress(b" " * 2**20) * 2**10
    tracemalloc.start()
    try:
        with pytest.raises(PibeError, match="larger than the limit of 2 MiB"):
            parse(gibibyte)
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


def test_line_limit():
    with pytest.raises(PibeError, match=r"^p:5000001: .*limit of 5,000,000 lines"):
        parse(CLEAN + b"\n" * profile_file.MAX_LINES)


@seeded
@given(st.text("0123456789 +-_#\t", max_size=22))
def test_a_known_edge_is_judged_like_a_new_one(count):
    def outcome(parser):
        try:
            return parser.parse(HEAD + count.encode() + REST, "p").counts
        except PibeError as error:
            return str(error)

    experienced = Parser()
    experienced.parse(HEAD + b"1" + REST, "p")
    assert outcome(experienced) == outcome(Parser())


def test_build_profile_rounds_after_adding():
    warm, cold = Edge("f", "g", "1", "direct"), Edge("f", "h", "2", "direct")
    edges = [(warm, 0.4), (cold, 0.4), (warm, 0.4)]
    assert build_profile(edges, kernel="6", source="lbr") == Profile({warm: 1}, {"6"}, {"lbr"})


def test_overlap_is_the_shared_share():
    assert overlap({"a": 3, "b": 1}, {"a": 3000, "b": 1000}) == 1
    assert overlap({"a": 3, "b": 1}, {"a": 10, "b": 20, "c": 10}) == 0.5
    assert overlap({"a": 1}, {"b": 1}) == overlap({}, {"b": 1}) == 0
