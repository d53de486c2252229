# SPDX-License-Identifier: GPL-2.0
"""Test copying this machine's programs into a guest, with the libraries that they need."""

import subprocess
from pathlib import Path

import pytest

import pibe_kbuild
from pibe.lab import guest_programs
from pibe.support.errors import PibeError
from pibe.support.programs import require


def test_dynamic_programs_and_python_run(boot):
    script = """
        bash -c 'echo $((6 * 7))'
        python3 -c 'import pibe_kbuild.profile, zlib; print(zlib.crc32(b"123456789"))'
        awk '/MemTotal/ { print ($2 > 600 * 1024) }' /proc/meminfo
    """
    files = guest_programs.program("bash", "bash") | guest_programs.python(pibe_kbuild)
    output = boot("baseline", script, files=files, memory=768).check().output
    assert output.split() == ["42", str(0xCBF43926), "1"]


def test_scripts_and_static_programs_need_no_library():
    busybox = Path(require("busybox", "busybox-static"))
    assert guest_programs.libraries([Path(__file__), busybox]) == {}


def test_a_missing_library_is_named(tmp_path):
    def link(*options):
        command = ["gcc", "-xc", "-", *options]
        subprocess.run(command, input=b"int main() {}", cwd=tmp_path, check=True)

    link("-shared", "-o", "libgone.so")
    link("-L.", "-Wl,--no-as-needed", "-lgone", "-o", "program")
    with pytest.raises(PibeError, match=r"libgone\.so is missing"):
        guest_programs.libraries([tmp_path / "program"])
