# SPDX-License-Identifier: GPL-2.0
"""Test that endless input, or input that unpacks to a huge size, is refused.

A long file of real samples must still be accepted.
"""

import gzip
import io
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pibe import cli
from pibe.sampling import perf_data, streams
from pibe.support.errors import PibeError
from pibe_kbuild import gzipped, profile_file
from pibe_kbuild.profile import read_profile
from support.profiles import CLEAN

LIMIT = 2**20
RECORD = b" 0xffffffff81000010/0xffffffff81000020/P/-/-/0/\n"
ROW = b"1\tbranch\tvmlinux:f+0x1/0x10\t[unknown]\n"
FILLERS = [b"\n", b"\r", b"# comment\n", b"x", b"x" * 5000 + b"\n", b"\0"]
READERS = [
    "import - -o out",
    "merge -o out -",
    "top -",
    "diff - other",
    "convert --to llvm -",
    "export --format llvm -o out -",
    "report -",
]


class Endless(io.BytesIO):
    """Stands in for a pipe that never ends. A reader that gets to the end fails its test."""

    def __init__(self, start, filler):
        super().__init__(start + filler * (4 * LIMIT // len(filler)))

    def read(self, size):
        data = super().read(size)
        assert data, "it is still reading"
        return data


@pytest.fixture(autouse=True)
def small_limits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for module in (profile_file, streams):
        monkeypatch.setattr(module, "MAX_BYTES", LIMIT)
        monkeypatch.setattr(module, "MAX_LINES", 10_000)


@pytest.fixture
def refusal(monkeypatch, capsys):
    def refused(command, stream):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(stream))
        assert cli.main(command.split()) == 1
        [line] = capsys.readouterr().err.splitlines()
        assert line.startswith("pibe: error: <stdin>")
        return line

    return refused


def lines_of(content):
    return list(streams.lines(streams.opened(io.BytesIO(content), "in")[1], "in"))


@pytest.mark.parametrize("command", [*READERS, "merge -o out -f -"])
@pytest.mark.parametrize("filler", FILLERS, ids=lambda filler: repr(filler[:9]))
def test_an_endless_pipe_is_refused(refusal, command, filler):
    assert "than the limit" in refusal(command, Endless(b"#\n" * 2048, filler))


@pytest.mark.parametrize("command", READERS)
@pytest.mark.parametrize("filler", FILLERS, ids=lambda filler: repr(filler[:9]))
def test_unpacking_stops_at_the_limit(refusal, command, filler):
    """The gzip stream is cut short, so a reader that ignored the limit would report the cut."""
    packed = gzip.compress(b"#\n" * 2048 + filler * (4 * LIMIT // len(filler)), 1)
    assert "than the limit" in refusal(command, io.BytesIO(packed[:-1]))


@pytest.mark.parametrize(
    ("start", "filler"),
    [
        (RECORD, b"\n"),
        (b"", RECORD + b"\n" * 100),
        (b"# pibe-samples 1\n" + ROW, b"# object vmlinux none\n"),
        (perf_data.MAGIC, b"\0"),
    ],
    ids=["after a record", "between records", "headers", "perf.data"],
)
def test_a_few_samples_do_not_lift_the_limit(refusal, start, filler):
    assert "than the limit" in refusal("import - -o out", Endless(start, filler))


def test_the_copy_of_a_perf_data_is_bounded(refusal, monkeypatch):
    monkeypatch.setattr(streams, "MAX_COPY_BYTES", LIMIT)
    assert "save it as a plain file" in refusal("import - -o out", Endless(perf_data.MAGIC, RECORD))


@pytest.mark.parametrize(
    ("start", "filler"),
    [
        (gzip.compress(RECORD), b"\0"),
        (b"", gzip.compress(b"")),
        (gzipped.GZIP_MAGIC + b"\x08\x08" + bytes(6), b"name"),
    ],
    ids=["padding", "empty members", "file name"],
)
def test_gzip_that_unpacks_to_nothing_is_refused(refusal, monkeypatch, start, filler):
    monkeypatch.setattr(gzipped, "MAX_IDLE_BYTES", 2**17)
    assert "holds nothing" in refusal("import - -o out", Endless(start, filler))
    Path("p").write_bytes(start + filler * (2**18 // len(filler)))
    with pytest.raises(PibeError, match="holds nothing"):
        read_profile(Path("p"))


def test_gzip_may_be_padded_to_a_block():
    Path("p").write_bytes(gzip.compress(CLEAN).ljust(10240, b"\0"))
    assert len(read_profile(Path("p")).counts) == 7


@pytest.mark.parametrize(
    "sample",
    [
        RECORD,
        RECORD.replace(b"\n", b"\r\n") + b"\r\n" * (streams.LINES_PER_RECORD - 1),
        b"x" * (streams.BYTES_PER_RECORD - len(RECORD)) + RECORD,
        b"\t ffffffff81000010 f+0x10 ([kernel.kallsyms])\n" * 127 + RECORD[:-1] * 16 + b"\n",
        b" 0x401000/0x402000/P/-/-/0/\n",
        ROW,
    ],
    ids=["records", "blank lines", "wide lines", "call chains", "user space", "sampler"],
)
@pytest.mark.parametrize(
    "pack", [bytes, lambda text: gzip.compress(text, 0)], ids=["plain", "gzip"]
)
def test_samples_have_no_limit(sample, pack):
    text = sample * (3 * LIMIT // len(sample))
    assert len(lines_of(pack(text))) == text.count(b"\n")


@settings(derandomize=True, database=None, deadline=None, max_examples=30)
@given(st.lists(st.sampled_from(["\n", "\r\n", "\r", "é", "x" * 4095, "x" * 2**16]), max_size=12))
def test_chunks_do_not_show_in_the_lines(parts):
    text = "".join(parts)
    expected = list(io.StringIO(text, newline=None))
    members = b"".join(gzip.compress(part.encode()) for part in parts)
    assert lines_of(text.encode()) == lines_of(members) == expected
