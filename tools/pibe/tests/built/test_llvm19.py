# SPDX-License-Identifier: GPL-2.0
"""Test the plugin under LLVM 19, the oldest supported release, which builds the debug kernels."""

import os
import subprocess
import sys
from pathlib import Path
from statistics import fmean

import pytest

from support.counting import count_briefly
from support.paths import REPOSITORY

pytestmark = pytest.mark.llvm19

LIT_TESTS = REPOSITORY / "scripts/pibe/plugin/test"


@pytest.mark.parametrize("name", ["debug-profile", "debug"])
def test_it_was_built_by_llvm_19(kernel, boot, name):
    version = boot(name, "cat /proc/version").check().output
    assert "clang version 19." in version
    assert "LLD 19." in version


def test_most_thunks_are_gone(kernel):
    """The debug tree has no baseline, so its profiling kernel serves as the unoptimised one."""
    after, before = (
        count_briefly(kernel(name), ["lmbench"], divisor=200)["lmbench"]
        for name in ("debug", "debug-profile")
    )
    left = fmean(after[test].thunks.total() / before[test].thunks.total() for test in before)
    print(f"{left:.2%} of the thunks are left")
    assert left < 0.1


def test_the_lit_tests_pass(objects_of, tmp_path):
    lit = [Path(sys.executable).with_name("lit"), "-sv", LIT_TESTS]
    with objects_of("debug") as objects:
        subprocess.run(
            [*lit, f"--param=plugin={objects}/scripts/pibe/pibe.so", f"--param=build={tmp_path}"],
            env={**os.environ, "PATH": f"/usr/lib/llvm-19/bin:{os.environ['PATH']}"},
            check=True,
        )
