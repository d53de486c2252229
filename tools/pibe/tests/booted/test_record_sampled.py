# SPDX-License-Identifier: GPL-2.0
"""Test "pibe record" on kernels without counters, as a user runs it in a virtual machine."""

import sysconfig
from pathlib import Path

import elftools
import iced_x86
import numpy
import pytest
import rich
import scipy

import pibe
import pibe_kbuild
from pibe.collector import build
from pibe.lab import guest_programs
from pibe.support.programs import require
from pibe_kbuild.profile import parse_profile
from support.samples import ATTEMPT, READS, assert_reads_of_zero


def test_raw_samples_with_the_standard_library_alone(boot, kernel, command_files):
    script = f"""
        {ATTEMPT}
        attempt said pibe record --raw -F 1000 -o /out/samples -- sh -c '{READS}'
        attempt no-records pibe record --source lbr --raw -o /out/refused -- true
    """
    files = command_files | {f"bin/{build.NAME}": build.compile_collector()}
    out = boot("defended", script, files=files, timeout=900).check().files
    said = out["said"].decode().splitlines()
    assert "not counters" in said[0]
    assert "not lbr" in said[1] and "LBR" in said[1]
    assert said[2].startswith("pibe: source timer (1000 stacks a second")
    assert_reads_of_zero(out["samples"].decode(), kernel("defended"))
    assert b"--source timer" in out["no-records"] and "refused" not in out


def bundled_libraries(*packages):
    """Return the shared libraries that wheels keep beside these packages, by path in the guest.

    The guest has the packages in the standard library's directory, so the libraries go there too.
    """
    directories = (Path(f"{package.__path__[0]}.libs") for package in packages)
    return {f"{sysconfig.get_path('stdlib')}/{each.name}": each for each in directories}


@pytest.mark.sampling
def test_from_the_timer_to_a_profile(boot, kernel):
    script = f"""
        {ATTEMPT}
        pibe() {{ python3 -m pibe "$@"; }}
        cd /out
        attempt wrong pibe record --vmlinux /bin/python3 -o refused -- touch ran
        mkdir -p /boot
        mv /vmlinux /boot/vmlinux-$(uname -r)
        attempt said pibe record -F 500 -o profile -- sh -c '{READS}'
    """
    # The symbolizer finds libLLVM relative to its own path.
    symbolizer = Path(require("llvm-symbolizer", "llvm-22"))
    files = (
        guest_programs.python(pibe, pibe_kbuild, elftools, iced_x86, numpy, rich, scipy)
        | bundled_libraries(numpy, scipy)
        | {str(symbolizer): symbolizer, **guest_programs.libraries([symbolizer])}
        | {f"bin/{build.NAME}": build.compile_collector()}
        | {"vmlinux": kernel("tracing-baseline").vmlinux}
    )
    out = boot("tracing-baseline", script, files=files, memory=2048, timeout=1800).check().files
    assert b"its build ID is" in out["wrong"]
    assert b"pibe: source timer (500 stacks a second on each CPU); not bpf" in out["said"]
    assert out.keys() == {"wrong", "said", "profile"}, out["said"]
    counts = parse_profile(out["profile"], "profile").counts
    assert any(edge.callee == "drivers/char/mem.c:read_zero" for edge in counts)
