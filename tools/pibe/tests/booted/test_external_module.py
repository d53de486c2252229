# SPDX-License-Identifier: GPL-2.0
"""Test that a user can profile, optimise, check and load an out-of-tree module."""

import re
import shutil

import pytest

from pibe.lab.kernels.definitions import TEST_MODULE
from support import kbuild_tree, ktap
from support.selftests import PIBE, as_text

pytestmark = pytest.mark.profiles
prepared, tree = kbuild_tree.prepared, kbuild_tree.tree

MODULE = "pibe_selftest.ko"
PAIRS = 100000
WORK = f"""
insmod module/{MODULE}
{{start}}
echo {PAIRS} >/sys/kernel/debug/pibe_selftest/run_pairs
echo 1 >/sys/kernel/debug/pibe_selftest/run_static
cat /sys/kernel/debug/pibe_selftest/pairs >/out/pairs
"""


def test_a_module_goes_through_every_step(kernel, workspace, run, tree, tmp_path):
    script = WORK.format(start=f"echo 1 >{PIBE}/enable") + f"cat {PIBE}/edges >/out/edges"
    profile = tmp_path / "module.profile"
    profile.write_bytes(run("profile", script).files["edges"])
    assert re.search(rf"^{PAIRS}\tpibe_selftest.c:call_pair\t", profile.read_text(), re.MULTILINE)

    # Make the tree look as it does after the build of "pibe", except for the profile.
    shutil.copy(kernel("pibe").config, tree.config)
    shutil.copy(kernel("pibe").directory / "Module.symvers", tree.objects)
    tree.configure(PIBE_OPTIMIZE_PROFILE=f'"{profile}"')
    tree.make("-f", "tiny.mk", "objects", "OBJECTS=scripts/pibe/profile.txt")
    directory = shutil.copytree(workspace.source / TEST_MODULE, tmp_path / "module")
    source = directory / "pibe_selftest.c"
    # The module has noinline for the counting tests. Remove it, or PIBE would inline nothing.
    source.write_text(source.read_text().replace("noinline void __VA_ARGS__", "void __VA_ARGS__"))
    build = "-f", tree.source / "Makefile", f"M={directory}", "modules"
    assert "warning" not in tree.make(*build).lower()

    script = WORK.format(start="") + f"cat {PIBE}/inlined >/out/inlined\n./live_text_test"
    result = run("pibe", script, files={f"selftests/module/{MODULE}": directory / MODULE})
    files = as_text(result.files)
    assert int(files["pairs"]) == PAIRS
    assert "indirect_target [pibe_selftest]" in files["inlined"].splitlines()
    ktap.assert_passed(result.output)

    plant = 'static void __used planted(void) { asm volatile("call *%rax"); }\n'
    source.write_text(source.read_text() + plant)
    assert re.search(r"planted\+0x\w+: unthunked indirect call", tree.make(*build, fails=True))
