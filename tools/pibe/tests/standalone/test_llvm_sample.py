# SPDX-License-Identifier: GPL-2.0
"""Test the conversion to LLVM's sample profile, by having LLVM read and apply the result."""

import re
from pathlib import Path

import pytest

from pibe.cli import main
from pibe.lab.kernels import llvm_pgo
from pibe.profiles.llvm_sample import MAX_FRAMES, format_llvm_sample
from pibe.support.errors import PibeError
from pibe.support.programs import require, run
from pibe_kbuild.profile import parse_profile
from support.llvm_sample import SOURCE, profile


def translate(*edges):
    return format_llvm_sample(parse_profile(profile(*edges), "test")).decode()


def test_places_chains_and_targets():
    assert translate(
        "7 a.c:f a.c:g 2.1>a.h:helper:3 indirect",
        "2 a.c:f [unknown] 2.1>a.h:helper:3 indirect",
        "4 b.c:g memset 5 builtin",
    ) == ("f:9:9\n 2.1: helper:9\n  3: 9 g:7\ng:4:7\n 5: 4 memset:4\nmemset:4:4\n 0: 4\n")


def test_a_function_in_an_included_table_keeps_its_counts():
    assert "\nsys_read:5:5\n 2: 5 g:5\n" in translate("5 table.c:f g 0>rw.c:sys_read:2 direct")


def test_llvm_reads_what_is_at_the_limits(tmp_path):
    path = tmp_path / "limits.afdo"
    path.write_text(
        translate(
            f"{2**64 - 1} f g 70000.{2**40 + 1} direct",
            "1 f h 1 direct",
            "1 [unknown] 3d 1 direct",
            f"1 f h 2{'>a.h:i:1' * (MAX_FRAMES - 1)} direct",
        )
    )
    shown = run([require("llvm-profdata", "llvm-22"), "show", "--sample", path])
    [hottest] = re.findall(r"4464\.1: (\d+), calls: g:", shown)
    assert 2**30 < int(hottest) < 2**32
    assert "1: 1, calls: h:1" in shown


@pytest.mark.parametrize(
    ("edge", "cause"),
    [
        ("1 [unknown] [unknown] 1 direct", "no edge names a function"),
        (f"1 f h 2{'>a.h:i:1' * MAX_FRAMES} direct", "over 200 frames"),
    ],
)
def test_refusals(edge, cause):
    with pytest.raises(PibeError, match=cause):
        translate(edge)


@pytest.mark.parametrize(
    "command",
    [
        "export --debugfs . -o out.afdo",
        "export --format llvm -o out.afdo pibe/edges",
        "convert -o out.afdo pibe/edges",
    ],
)
def test_commands(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    Path("pibe").mkdir()
    Path("pibe/enable").write_text("0\n")
    Path("pibe/edges").write_bytes(profile("3 f g 1 direct"))
    assert main(command.split()) == 0
    assert Path("out.afdo").read_text() == translate("3 f g 1 direct")


def test_the_link_of_llvm_pgo_promotes_and_inlines_at_the_profiled_call(tmp_path):
    """The two calls share a line in an inlined frame, so only their discriminators differ."""
    (tmp_path / "a.c").write_text(SOURCE)
    flags = ["-O2", "-flto", "-gline-tables-only", "-fdebug-info-for-profiling", "-c", "a.c"]
    run([require("clang", "clang-22"), *flags], cwd=tmp_path)
    (tmp_path / "edges").write_bytes(profile("900 a.c:entry a.c:hot 2>a.c:dispatch:2.1 indirect"))
    arguments = llvm_pgo.link_arguments(tmp_path / "edges", tmp_path)
    run([require("ld.lld", "lld-22"), "-r", "--lto-emit-llvm", *arguments, "a.o"], cwd=tmp_path)

    code = run([require("llvm-dis", "llvm-22"), "-o", "-", "a.out"], cwd=tmp_path)
    entry = code[code.index("@entry(") :].partition("\n}")[0]
    assert re.findall(r"icmp eq ptr (%\d+), @(\w+)", entry) == [("%1", "hot")]
    assert "12345" in entry
