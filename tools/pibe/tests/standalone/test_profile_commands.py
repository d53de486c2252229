# SPDX-License-Identifier: GPL-2.0
"""Test the commands merge, top, diff, convert and completion, as a user runs them."""

import gzip
import io
import json
import os
import pty
import re
import shlex
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pibe import cli
from pibe.profiles.merger import Merger
from pibe_kbuild import profile_file
from pibe_kbuild.profile import MAX_COUNT, parse_profile, read_profile
from support.processes import PIBE
from support.profiles import CLEAN, profile

READERS = [
    "merge -o - {}",
    "top {}",
    "top --json {}",
    "diff {} other",
    "convert --to folded {}",
    "convert --to pprof {}",
]
INLINED = (
    b"# pibe-profile 1\n# kernel 6.12.1\n"
    b"70\ta.c:f\tb.c:g\t1>x.h:outer:2>x.h:inner:3.1\tindirect\n"
    b"20\ta.c:f\ta/dir.c:same\t2\tdirect\n"
    b"5\ta.c:f\ta/dir.c:same\t3\tdirect\n"
    b"5\tb.c:g\tb/dir.c:same\t1\tstatic\n"
)


def by_callee(content):
    return {edge.callee: count for edge, count in parse_profile(content, "p").counts.items()}


@pytest.fixture(autouse=True)
def in_scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("other").write_bytes(profile(g=1))


@pytest.fixture
def pibe(capsysbinary, monkeypatch):
    """Run a command line, after writing each keyword's bytes to a file of that name."""

    def run(line, stdin=b"", status=0, **files):
        for name, content in files.items():
            Path(name).write_bytes(content)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        try:
            actual = cli.main(shlex.split(line))
        except SystemExit as usage:
            actual = usage.code
        out, err = capsysbinary.readouterr()
        assert actual == status, err
        return subprocess.CompletedProcess(line, actual, out, err.decode())

    return run


def on_terminal(line, **environment):
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [*PIBE, *line.split()],
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        env={"TERM": "xterm", **environment},
    ):
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # EIO is a terminal's end of file
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    return shown.decode()


@pytest.mark.parametrize("command", READERS)
def test_how_a_profile_arrives_does_not_matter(pibe, command):
    untidy = b"\xef\xbb\xbf" + b"\r\n\r\n".join(reversed(CLEAN.splitlines()))
    clean = pibe(command.format("p"), p=CLEAN).stdout
    for content in (untidy, gzip.compress(untidy)):
        assert pibe(command.format("p"), p=content).stdout == clean
        piped = pibe(command.format("-"), stdin=content).stdout
        assert piped.replace(b"<stdin>", b"p") == clean


@pytest.mark.parametrize("command", READERS)
def test_a_cut_profile_is_refused(pibe, command):
    result = pibe(command.format("-"), stdin=CLEAN[:-3], status=1)
    assert result.stderr.startswith("pibe: error: <stdin>:12: the line is cut off")
    assert not result.stdout


def test_merge_of_one_source_is_the_concatenation(pibe):
    merged = pibe("merge -o - a b a", a=CLEAN, b=INLINED).stdout
    assert parse_profile(merged, "p") == parse_profile(CLEAN + INLINED + CLEAN, "p")


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(
    st.lists(
        st.tuples(
            st.dictionaries(st.sampled_from("ghij"), st.integers(1, 2**50), min_size=1),
            st.sampled_from(["counters", "lbr"]),
            st.integers(1, 9),
        ),
        min_size=1,
        max_size=5,
    ),
    st.sampled_from(["source", "file", "none"]),
)
def test_merging_loses_no_count_and_ignores_the_order(files, normalize):
    def merge(ordered):
        merger = Merger(normalize)
        for counts, source, weight in ordered:
            merger.add(profile(source, **counts), "p", weight)
        return {edge.callee: count for edge, count in merger.result().counts.items()}

    sums = Counter()
    for counts, _, weight in files:
        sums.update({callee: count * weight for callee, count in counts.items()})
    merged = merge(files)
    assert merged == merge(reversed(files))
    assert all(merged[callee] >= count for callee, count in sums.items())
    assert normalize != "none" or merged == sums


@pytest.mark.parametrize(
    "arguments",
    [
        "-o - --weighted-input=3,a b",
        "-weighted-input=3,a -weighted-input=1,b -output=-",
        "-o - a a a b",
        "-o - -f list",
        "-o - --input-files=-",
    ],
)
def test_weights(pibe, arguments):
    listed = b"\xef\xbb\xbf3,a\r\n\r\n# a note\r\nb\r\n"
    result = pibe(f"merge {arguments}", listed, a=profile(g=10), b=profile(g=1, h=2), list=listed)
    assert by_callee(result.stdout) == {"g": 31, "h": 2}


@pytest.mark.parametrize(
    ("arguments", "counts", "shares"),
    [
        ("c s t", {"g": 8000, "h": 6000, "i": 2000}, "counters 50.0%, lbr 50.0%"),
        ("--weighted-input=3,c s t", {"g": 24000, "h": 6000, "i": 2000}, "counters 75.0%"),
        ("--normalize=file c s t", {"g": 8000, "h": 8000, "i": 8000}, "lbr 66.7%"),
        ("--normalize=none c s t", {"g": 8000, "h": 6, "i": 2}, "lbr 0.1%"),
    ],
)
def test_sources_are_brought_to_one_scale(pibe, arguments, counts, shares):
    files = {"c": profile(g=8000), "s": profile("lbr", h=6), "t": profile("lbr", i=2)}
    result = pibe(f"merge -o - {arguments}", **files)
    assert by_callee(result.stdout) == counts
    assert shares in result.stderr
    assert b"# source counters\n# source lbr\n" in result.stdout


def test_different_kernels_bring_a_warning(pibe):
    assert not pibe("merge -o - other other").stderr
    result = pibe("merge -o - other a", a=profile(kernel="6.12.9", g=1))
    assert "2 kernel releases, such as 6.12.1 and 6.12.9" in result.stderr
    assert by_callee(result.stdout) == {"g": 2}


def test_merge_writes_gzip_over_its_own_input(pibe):
    pibe("merge -o all.gz other")
    pibe("merge -o all.gz all.gz other")
    assert by_callee(gzip.decompress(Path("all.gz").read_bytes())) == {"g": 2}


def test_the_largest_counts_stay_exact(pibe):
    result = pibe("merge -o - a other", a=profile(g=MAX_COUNT - 1, h=MAX_COUNT))
    assert by_callee(result.stdout) == {"g": MAX_COUNT, "h": MAX_COUNT}


def test_a_bad_profile_can_be_left_out_whole(pibe):
    result = pibe("merge -o out --failure-mode=all cut other absent", cut=CLEAN[:-3])
    assert read_profile(Path("out")) == read_profile(Path("other"))
    assert "left out cut:12" in result.stderr and "merged 1 of 3" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("", 1, "nothing to merge"),
        ("other cut", 1, "cut:12: the line is cut off"),
        ("--failure-mode=all cut", 1, "none of the profiles"),
        ("- -", 1, "only once"),
        ("huge other", 1, "does not fit in 64 bits"),
        ("-f list", 1, "list:2: 'x,other' is not WEIGHT,FILE"),
        ("-f absent", 1, "absent: no such list"),
        ("--weighted-input=0,other", 2, "weight of 1 or more"),
        ("--weighted-input=other", 2, "is not WEIGHT,FILE"),
    ],
)
def test_a_failed_merge_keeps_the_old_file(pibe, arguments, status, message):
    files = {"cut": CLEAN[:-3], "huge": profile(g=MAX_COUNT), "list": b"other\nx,other\n"}
    assert message in pibe(f"merge -o out {arguments}", status=status, out=b"old", **files).stderr
    assert Path("out").read_bytes() == b"old"


def test_merge_writes_nothing_that_is_too_large_to_read(pibe, monkeypatch):
    monkeypatch.setattr(profile_file, "MAX_BYTES", len(CLEAN))
    assert "larger than the limit" in pibe("merge -o out a other", a=CLEAN, status=1).stderr
    assert not Path("out").exists()


def test_top(pibe):
    assert pibe("top -n 2 --sort callee", stdin=INLINED).stdout.decode().splitlines() == [
        "2 of 3 rows; total count 100 on 4 edges (kernel 6.12.1; source unknown)",
        "",
        "  Share    Cumulative    Count  Callee",
        " 70.00%        70.00%       70  b.c:g",
        " 25.00%        95.00%       25  a/dir.c:same",
    ]


def test_top_as_json(pibe):
    report = json.loads(pibe("top --json --kind direct -s file,kind p", p=INLINED).stdout)
    assert (report["total"], report["edges"], report["kernels"]) == (100, 4, ["6.12.1"])
    assert report["rows"] == [
        {"count": 25, "share": 0.25, "cumulative": 0.25, "file": "a.c", "kind": "direct"}
    ]


def test_limit(pibe):
    many = profile(**{f"g{n}": n + 1 for n in range(30)})
    for option, rows in ("", 20), ("-n 0", 30), ("--topn=3", 3), ("--kind asm", 0):
        assert len(pibe(f"top {option}", stdin=many).stdout.splitlines()) == 3 + rows


def test_diff_compares_shares(pibe):
    files = {"a": profile(g=5, h=3, i=2), "b": profile("lbr", g=5000, h=1000, j=4000)}
    report = json.loads(pibe("diff --json a b", **files).stdout)
    assert report["overlap"] == 0.6
    assert [(row["callee"], row["delta"]) for row in report["rows"]] == [
        ("j", 0.4),
        ("h", -0.2),
        ("i", -0.2),
    ]
    assert (report["old"]["unique_share"], report["new"]["unique_share"]) == (0.2, 0.4)
    assert re.search(rb"\n\+40.00% +0.00% +40.00% +direct +a.c:f +j +1\n", pibe("diff a b").stdout)


def test_diff_tells_moved_calls_from_changed_ones(pibe):
    result = pibe("diff other moved", moved=profile(g=7).replace(b"\t1\t", b"\t2\t"))
    assert result.stdout.startswith(b"Overlap: 0.00% (100.00% by caller and callee alone)\n")


def test_folded_stacks(pibe):
    pibe("convert -o out.folded p", p=INLINED + b"1\tf;1\tg\t1\tasm\n")
    assert Path("out.folded").read_text().splitlines() == [
        "b.c:g;b/dir.c:same 5",
        "f;a/dir.c:same 25",
        "f;outer_[i];inner_[i];b.c:g 70",
        r"f\x3b1;g 1",
    ]


@pytest.mark.profiles
def test_go_tool_pprof_reads_the_conversion(pibe):
    def pprof(*options):
        command = ["go", "tool", "pprof", *options, "out.pb.gz"]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        assert not done.stderr
        return " ".join(done.stdout.split())

    pibe("convert -o out.pb.gz p", p=INLINED)
    traces = pprof("-traces")
    assert "kernel 6.12.1 Type: calls" in traces
    assert "kind: indirect 70 g inner (inline) outer (inline) f -" in traces
    assert "kind: direct 25 a/dir.c:same f -" in traces
    assert "5 5.00% 5.00% 5 5.00% b/dir.c" in pprof("-top", "-files", "-tagfocus=kind=static")


def test_convert_refusals(pibe):
    assert "give --to folded" in pibe("convert other", status=1).stderr
    assert "63 bits" in pibe("convert --to pprof", stdin=profile(g=2**63), status=1).stderr
    assert "format is binary" in on_terminal("convert --to pprof other")


@pytest.mark.parametrize("command", ["top p", "diff other p", "convert --to folded p"])
def test_names_stay_text(pibe, command):
    names = {"[bold]x[/bold]": 4, "1e5": 3, "{0}%s": 2, "a\u202eb\u2028c": 1}
    shown = pibe(command, p=profile(**names)).stdout.decode()
    assert all(name in shown for name in ("[bold]x[/bold]", "1e5", "{0}%s", r"a\u202eb\u2028c"))


def test_messages_stay_text(pibe):
    assert r"a\x1b[2J: no such profile" in pibe("top a\x1b[2J", status=1).stderr


def test_colour_needs_a_terminal(pibe, monkeypatch):
    assert "\x1b[31m" in on_terminal("top other")
    assert "\x1b" not in on_terminal("top other", NO_COLOR="1")
    assert "\x1b" not in on_terminal("top --json other")
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert b"\x1b" not in pibe("top other").stdout


def test_a_terminal_is_not_taken_for_a_profile():
    assert "nothing is piped" in on_terminal("top")


@pytest.mark.parametrize("command", ["top other", "merge -o - other", "merge -o /dev/fd/1 other"])
def test_a_closed_pipe_is_quiet(command):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*PIBE, *command.split()], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (128 + signal.SIGPIPE, b"")


def test_ctrl_c_while_reading_is_quiet():
    os.mkfifo("slow")
    with subprocess.Popen(
        [*PIBE, "merge", "-o", "out", "other", "slow"],
        stderr=subprocess.PIPE,
        # A shell's background job ignores SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as merge:
        with Path("slow").open("wb"):
            merge.send_signal(signal.SIGINT)
        assert (merge.stderr.read(), merge.wait()) == (b"", 128 + signal.SIGINT)
    assert not Path("out").exists()


def test_ctrl_c_while_writing_keeps_the_old_file(pibe, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupt)
    assert not pibe("merge -o out other", out=b"old", status=128 + signal.SIGINT).stderr
    assert {path.name for path in Path().iterdir()} == {"other", "out"}
    assert Path("out").read_bytes() == b"old"


@pytest.mark.parametrize("command", ["merge", "top", "diff", "convert"])
def test_the_examples_in_help_work(pibe, command):
    examples = re.findall(r"^  pibe ([^|&<\n]+)", pibe(f"{command} -h").stdout.decode(), re.M)
    assert examples
    for example in examples:
        pibe(re.sub(r"[\w.*/]+\.profile(\.gz)?", "other", example), stdin=CLEAN)


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("pibe mer", "merge"),
        ("pibe install --rem", "--remove"),
        ("pibe convert --to p", "pprof"),
        ("pibe top oth", "other"),
    ],
)
def test_bash_completes(typed, offered):
    script = """
        eval "$(pibe completion bash)"
        [[ $(complete -p pibe) =~ -F\\ ([^ ]+) ]]
        COMP_LINE=$1 COMP_POINT=${#1} COMP_TYPE=9 "${BASH_REMATCH[1]}" pibe
        echo "${COMPREPLY[@]}"
    """
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    shown = subprocess.check_output(["bash", "-c", script, "-", typed], env={"PATH": path})
    assert shown.decode().split() == [offered]
