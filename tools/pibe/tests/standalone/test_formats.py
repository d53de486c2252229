# SPDX-License-Identifier: GPL-2.0
"""Test the formats and file names of outputs.

Whatever name the user gives, either the program that the output is for can read it, or pibe
refuses the name.
"""

import gzip
import subprocess
import sys
from pathlib import Path

import pytest

from pibe.cli import main
from pibe.support.charts import check_chart_path
from pibe.support.errors import PibeError
from pibe.support.programs import require, run
from support.llvm_sample import SOURCE, profile
from support.paths import REPOSITORY

PROFILE = profile("900 fs/a.c:entry fs/a.c:hot 2>fs/a.c:dispatch:2.1 indirect")
OWN_WRITERS = ["merge p", "export --debugfs .", "import p", "record --debugfs ."]
LLVM_WRITERS = ["convert --to llvm p", "export --format llvm p", "export --format llvm --debugfs ."]
OTHER_WRITERS = ["convert --to folded p", "convert --to pprof p", "report p", "collector"]


@pytest.fixture(autouse=True)
def in_scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pibe").mkdir()
    Path("pibe/enable").write_text("0\n")
    Path("pibe/edges").write_bytes(PROFILE)
    Path("p").write_bytes(PROFILE)
    Path("fs").mkdir()
    Path("fs/a.c").write_text(SOURCE)


def write(command, name):
    workload = ["--", "touch", name] if command.startswith("record") else []
    return main([*command.split(), "-o", name, *workload])


@pytest.fixture
def refusal(capsys):
    def refused(command, name):
        assert write(command, name) == 1
        assert not Path(name).exists()
        [line] = capsys.readouterr().err.splitlines()
        assert line.startswith(f"pibe: error: cannot write {name}: ")
        return line

    return refused


@pytest.mark.parametrize("name", ["x.afdo", "x.prof"])
@pytest.mark.parametrize("command", LLVM_WRITERS)
def test_llvm_reads_its_profile(command, name):
    assert write(command, name) == 0
    assert "hot:900" in run([require("llvm-profdata", "llvm-22"), "show", "--sample", name])
    flags = ["-O2", "-g", "-fdebug-info-for-profiling", f"-fprofile-sample-use={name}"]
    code = run([require("clang", "clang-22"), *flags, "-S", "-emit-llvm", "-o", "-", "fs/a.c"])
    assert "icmp eq ptr %1, @hot" in code


@pytest.mark.parametrize("command", [*LLVM_WRITERS, "convert p", "export p", "export --debugfs ."])
@pytest.mark.parametrize("name", ["x.afdo.gz", "X.AFDO.GZ"])
def test_llvm_gets_no_gzip(refusal, command, name):
    assert "LLVM's sample profile cannot be used in gzip" in refusal(command, name)


@pytest.mark.parametrize("command", [*LLVM_WRITERS, "report p", "collector"])
def test_gzip_is_refused_where_it_is_of_no_use(refusal, command):
    assert "leave out the .gz" in refusal(command, "x.gz")


@pytest.mark.parametrize("command", OWN_WRITERS + LLVM_WRITERS + OTHER_WRITERS)
@pytest.mark.parametrize("name", ["x.xz", "x.zst", "x.bz2", "x.zip", "x.tar.gz"])
def test_other_packing_is_refused(refusal, command, name):
    assert "does not pack files as" in refusal(command, name)


@pytest.mark.parametrize("command", ["merge p", "import p", "record", "export --format pibe"])
@pytest.mark.parametrize("name", ["x.afdo", "x.afdo.gz", "x.pb.gz", "x.folded"])
def test_a_profile_does_not_go_by_the_name_of_another_format(refusal, command, name):
    assert "see 'pibe convert'" in refusal(command, name)


def test_a_conversion_does_not_go_by_the_name_of_another(refusal):
    assert "this would be folded stacks" in refusal("convert --to folded p", "x.afdo")


@pytest.mark.parametrize("command", ["merge p", "export --debugfs ."])
@pytest.mark.parametrize("name", ["x.profile", "x.profile.gz", "X.GZ"])
def test_the_kernel_build_reads_a_profile_with_the_standard_library(command, name):
    assert write(command, name) == 0
    assert Path(name).read_bytes().startswith(b"#") != name.lower().endswith(".gz")
    prepare = ["prepare", name, "--srctree", ".", "--output", "out", "--header", "header"]
    scripts = REPOSITORY / "scripts/pibe"
    python = [sys.executable, "-S", "-B", "-m", "pibe_kbuild"]
    subprocess.run([*python, *prepare], env={"PYTHONPATH": str(scripts)}, check=True)
    assert Path("out").read_bytes().endswith(PROFILE.splitlines()[-1] + b"\n")


def test_gzip_is_applied_once():
    for name in ("x.folded", "x.folded.gz", "x.pb", "x.pb.gz"):
        assert write("convert p", name) == 0
    assert gzip.decompress(Path("x.folded.gz").read_bytes()) == Path("x.folded").read_bytes()
    assert Path("x.pb.gz").read_bytes() == Path("x.pb").read_bytes()


@pytest.mark.parametrize("command", ["convert --to folded", "export --format llvm", "report"])
def test_a_profile_is_not_replaced_by_what_is_made_of_it(command, capsys):
    assert write(f"{command} p", "./p") == 1
    assert "it is the input" in capsys.readouterr().err
    assert Path("p").read_bytes() == PROFILE


@pytest.mark.parametrize("name", ["c.pdf", "c.jpg", "c.svgz", "c.svg.gz"])
def test_a_chart_is_svg_or_png(name):
    with pytest.raises(PibeError, match=r"end the name in \.svg or \.png"):
        check_chart_path(Path(name))
