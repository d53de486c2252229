# SPDX-License-Identifier: GPL-2.0
"""Test that a missing or wrong tool stops the kernel build with one line that says what to do."""

import pytest

from pibe.support.programs import require
from support import kbuild_tree

prepared, tree, profile = kbuild_tree.prepared, kbuild_tree.tree, kbuild_tree.profile

# Each impostor runs the real tool, but makes it report another name or version.
IMPOSTORS = {
    "clang-18": ("clang", "-U__clang_major__ -D__clang_major__=18 -w", ""),
    "lld-19": ("ld.lld", "", "s/LLD 22/LLD 19/"),
    "llvm-config-19": ("llvm-config", "", "s/^22/19/"),
    "llvm-config-without-headers": ("llvm-config", "", "s,/include,/absent,"),
}

MISTAKES = [
    ("LLVM=", "needs Clang, and CC=gcc is not a working one: install clang-22"),
    ("LLVM=-99", "needs Clang, and CC=clang-99 is not a working one: install clang-22"),
    ("CC=./clang-18", "needs Clang 19 or newer, and this is 18: install clang-22"),
    ("LD=ld.bfd", "needs the lld of Clang 22, and LD=ld.bfd is not: install lld-22"),
    ("LD=./lld-19", "needs the lld of Clang 22, and LD=./lld-19 is not: install lld-22"),
    ("PIBE_LLVM_CONFIG=./llvm-config-19", "is 19: set PIBE_LLVM_CONFIG=llvm-config-22"),
    ("PIBE_LLVM_CONFIG=./llvm-config-without-headers", "install llvm-22-dev"),
    ("PIBE_LLVM_CONFIG=./absent", "install llvm-22-dev"),
    ("PYTHON3=./absent", "install python3"),
]


@pytest.fixture
def make(tree):
    for name, (tool, flags, rewrite) in IMPOSTORS.items():
        script = f'#!/bin/sh\n{require(tool, "llvm-22")} {flags} "$@" | sed "{rewrite}"\n'
        (tree.objects / name).write_text(script)
        (tree.objects / name).chmod(0o755)

    def refused(*arguments):
        before = tree.config.read_bytes()
        output = tree.make("-f", tree.source / "Makefile", *arguments, fails=True)
        assert tree.config.read_bytes() == before
        (complaint,) = (line for line in output.splitlines() if "PIBE needs" in line)
        assert len(output.splitlines()) <= 3, output
        return complaint

    return refused


def test_pibe_optimize_names_the_remedy(make, profile):
    for variable, remedy in MISTAKES:
        assert remedy in make(variable, "pibe-optimize", f"PROFILE={profile}")


def test_plain_make_never_drops_the_profile_for_the_sake_of_gcc(make, tree):
    assert tree.option("PIBE_PROFILE") == "y"
    assert "needs Clang" in make("LLVM=", "vmlinux")


def test_a_profiling_kernel_needs_the_headers_too(make, tree):
    tree.configure(PIBE_PROFILE_COUNTERS="y")
    assert "install llvm-22-dev" in make("PIBE_LLVM_CONFIG=./absent", "vmlinux")


def test_a_module_needs_the_release_that_built_the_plugin(make, tree, tmp_path):
    tree.configure(PIBE_PROFILE_COUNTERS="y")
    tree.make("-f", tree.source / "Makefile", "syncconfig")
    # A package of headers has only the files that Kconfig generated from .config.
    tree.config.write_text("")
    for variable in ("LLVM=", "CC=./clang-18"):
        assert "build with LLVM=-22" in make(variable, f"M={tmp_path}", "modules")


def test_cleaning_needs_no_clang(tree):
    assert "PIBE needs" not in tree.make("-f", tree.source / "Makefile", "LLVM=", "-n", "clean")
