# SPDX-License-Identifier: GPL-2.0
"""Test "pibe_kbuild prepare", which checks a profile before the link, run as kbuild runs it."""

import gzip
import hashlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

import pibe_kbuild
from support.profiles import CLEAN

SOURCES = {
    "fs/read_write.c": "vfs_read() {}\nksys_read() {}\nSYSCALL_DEFINE3(read, int, fd)\n",
    "drivers/char/mem.c": "read_zero() {}\nDEFINE_IDTENTRY_SYSVEC(sysvec_timer)\n",
}
OUTPUTS = ("obj/profile.txt", "obj/generated/pibe-profile.h")


@pytest.fixture
def prepare(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in SOURCES.items():
        Path("src", name).parent.mkdir(parents=True)
        Path("src", name).write_text(text)

    def run(content, name="my.profile"):
        if content is not None:
            Path(name).write_bytes(content)
        options = ["--srctree", "src", "--output", OUTPUTS[0], "--header", OUTPUTS[1]]
        return subprocess.run(
            # -S leaves only the standard library.
            [sys.executable, "-B", "-S", "-m", "pibe_kbuild", "prepare", name, *options],
            env={"PYTHONPATH": str(Path(pibe_kbuild.__file__).parent.parent)},
            capture_output=True,
            text=True,
        )

    return run


def called_from(*callers):
    lines = [f"{count}\t{caller}\tg\t1\tdirect\n" for count, caller in callers]
    return "".join(["# pibe-profile 1\n", *lines]).encode()


def test_outputs(prepare):
    untidy = b"\r\n".join(reversed(CLEAN.splitlines()))
    result = prepare(untidy)
    assert result.returncode == 0
    assert "warning: my.profile: 3 events were dropped" in result.stderr
    assert Path(OUTPUTS[0]).read_bytes() == CLEAN
    assert Path(OUTPUTS[1]).read_text().splitlines()[1:] == [
        '#define PIBE_PROFILE_NAME "my.profile"',
        f'#define PIBE_PROFILE_SHA256 "{hashlib.sha256(untidy).hexdigest()}"',
        '#define PIBE_PROFILE_KERNEL "6.12.122"',
        '#define PIBE_PROFILE_SOURCE "counters"',
    ]


def test_gzip_gives_the_same_profile(prepare):
    assert prepare(gzip.compress(CLEAN), name="my.gz").returncode == 0
    assert Path(OUTPUTS[0]).read_bytes() == CLEAN


def test_the_general_profile_is_found_by_its_name_in_gzip(prepare):
    general = Path("src/scripts/pibe/profiles/x86_64_defconfig.profile")
    general.parent.mkdir(parents=True)
    general.write_bytes(CLEAN)
    assert prepare(None, name=f"{general}.gz").returncode == 0
    assert Path(OUTPUTS[0]).read_bytes() == CLEAN


def test_only_outputs_that_change_are_written(prepare):
    def rewritten_by(content):
        for output in OUTPUTS:
            os.utime(output, (0, 0))
        assert prepare(content).returncode == 0
        return [Path(output).stat().st_mtime > 0 for output in OUTPUTS]

    prepare(CLEAN)
    assert rewritten_by(CLEAN) == [False, False]
    assert rewritten_by(CLEAN + b"# a note\n") == [False, True]
    assert rewritten_by(CLEAN * 2) == [True, True]


def test_any_name_makes_a_c_string(prepare):
    assert prepare(CLEAN, name='a"\\??!\n\u00e91').returncode == 0
    assert r'NAME "a\042\134\077\077\041\077\303\2511"' in Path(OUTPUTS[1]).read_text()


@pytest.mark.parametrize(
    "callers",
    [
        [(1, "fs/read_write.c:__x64_sys_read")],
        [(1, "fs/read_write.c:__ia32_compat_sys_read")],
        [(1, "drivers/char/mem.c:__sysvec_timer")],
        [(1, "fs/read_write.c:vfs_read.llvm.123")],
        [(20, "fs/moved.c:f"), (20, "fs/read_write.c:renamed"), (60, "fs/read_write.c:vfs_read")],
        # Only the link can judge learned callers, whether alone or merged with others.
        [(1, "vfs_read")],
        [(900, "vfs_read"), (1, "fs/read_write.c:vfs_read")],
    ],
)
def test_related_profile_passes_quietly(prepare, callers):
    result = prepare(called_from(*callers))
    assert (result.returncode, result.stderr) == (0, "")


def test_busy_out_of_tree_module_passes_with_a_warning(prepare):
    result = prepare(
        called_from((45, "a.c:f"), (45, "zfs/b.c:f"), (10, "fs/read_write.c:vfs_read"))
    )
    assert result.returncode == 0
    assert "only 10% of its weight" in result.stderr


@pytest.mark.parametrize(
    ("caller", "cause"),
    [
        ("fs/other.c:vfs_read", "there is no fs/other.c"),
        ("sys/kern/vfs.c:f", "there is no sys/kern/vfs.c"),
        ("fs/read_write.c:vfs_rea", "fs/read_write.c has no vfs_rea"),
        ("fs/read_write.c:old_read", "fs/read_write.c has no old_read"),
        (f"fs/{'x' * 300}.c:f", "there is no fs/xxx"),
    ],
)
def test_unrelated_profile_is_refused_at_its_heaviest_misfit(prepare, caller, cause):
    result = prepare(called_from((2, "fs/a.c:f"), (1, "fs/read_write.c:vfs_read"), (900, caller)))
    assert result.returncode == 1
    assert f"my.profile:4: the profile is from an unrelated kernel: {cause}" in result.stderr
    assert not Path("obj").exists()


def test_callers_without_a_file_do_not_hide_an_unrelated_profile(prepare):
    result = prepare(called_from((2, "fs/a.c:f"), (1, "fs/read_write.c:vfs_read"), (900, "f")))
    assert result.returncode == 1
    assert "my.profile:2: the profile is from an unrelated kernel: there is no" in result.stderr
    assert not Path("obj").exists()


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (CLEAN[:-3], "cut", "cut:12: the line is cut off"),
        (None, "absent", "absent: no such profile"),
        (None, "", "CONFIG_PIBE_OPTIMIZE_PROFILE is empty"),
        (None, OUTPUTS[0], "the build overwrites this file"),
    ],
    ids=["cut", "absent", "unset", "output"],
)
def test_failure_is_one_line_and_keeps_the_outputs(prepare, content, name, message):
    prepare(CLEAN)
    result = prepare(content, name)
    assert result.returncode == 1
    assert message in result.stderr and result.stderr.count("\n") == 1
    assert Path(OUTPUTS[0]).read_bytes() == CLEAN
