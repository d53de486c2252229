# SPDX-License-Identifier: GPL-2.0
"""Test "make bindeb-pkg" after "make pibe-optimize", and building a module against its headers."""

import os
import re
import shutil
from contextlib import closing

import pytest

from pibe.lab import guest
from pibe.lab.kernels.definitions import KERNELS, TEST_MODULE
from pibe.lab.kernels.jobs import Jobs
from pibe.lab.kernels.kbuild import Kbuild
from pibe.support.programs import require, run, search_path
from support import ktap, verdicts
from support.kbuild_tree import Tree
from support.selftests import PIBE, parse_status, selftest_programs

pytestmark = pytest.mark.packages
verify = verdicts.verify

MODULE = "pibe_selftest.ko"
# The revision is that of the demo's KBUILD_BUILD_VERSION, so that nothing is linked again.
PACKAGING = ("KDEB_PKGVERSION=0-1", "KDEB_COMPRESS=none", "KDEB_CHANGELOG_DIST=stable")
LOAD = f"""
insmod /kunit.ko
insmod /{MODULE}
echo 1000 >/sys/kernel/debug/pibe_selftest/run_pairs
cat /sys/kernel/debug/pibe_selftest/pairs >/out/pairs
cat {PIBE}/status >/out/status
/selftests/live_text_test
"""


@pytest.fixture(scope="module")
def root(kernel, workspace, objects_of, tmp_path_factory):
    """Build the Debian packages of the kernel "pibe", and return where they are unpacked."""
    root = tmp_path_factory.mktemp("root")
    for program, package in {"dh": "debhelper", "rsync": "rsync"}.items():
        require(program, package)
    cpus = len(os.sched_getaffinity(0))
    with objects_of("pibe") as objects, closing(Jobs(cpus)) as jobs, jobs.slot():
        kbuild = Kbuild(KERNELS["pibe"], workspace, jobs, locks=(), on_line=print, on_link=print)
        shutil.copy(kernel("pibe").config, objects / ".config")
        assert "which .config names" in "\n".join(kbuild.make("pibe-optimize"))
        optimized = (objects / "arch/x86/boot/bzImage").read_bytes()
        try:
            log = kbuild.make(*PACKAGING, "bindeb-pkg")
            for package in workspace.objects.glob("linux-*_0-1_*.deb"):
                run([require("dpkg-deb", "dpkg"), "--extract", package, root])
        finally:
            shutil.rmtree(objects / "debian", ignore_errors=True)
            for product in workspace.objects.glob("linux-*_0-1_*"):
                product.unlink()
    assert [line for line in log if re.match(r"  (CC|HOSTCXX|LD) ", line)] == []
    assert only(root, "boot/vmlinuz-*").read_bytes() == optimized
    return root


def only(root, pattern):
    [path] = root.glob(pattern)
    return path


@pytest.fixture
def module(root, workspace, tmp_path):
    """A copy of the selftests' module, and a function that builds it as DKMS would."""
    headers = only(root, "usr/src/linux-headers-*")
    directory = shutil.copytree(workspace.source / TEST_MODULE, tmp_path / "module")
    tree = Tree(headers, directory, search_path())

    def make(*arguments, **options):
        return tree.make("-C", headers, f"M={directory}", *arguments, "modules", **options)

    return directory, make


def test_the_packaged_modules_are_protected(root, verify):
    assert verify(root / "lib/modules") == ("protected", "")


def test_a_module_built_against_the_headers_runs_on_the_packaged_kernel(
    root, module, workspace, verify, tmp_path_factory
):
    directory, make = module
    assert "warning" not in make().lower()
    commands = "".join(path.read_text() for path in directory.glob(".*.cmd"))
    assert str(workspace.root) not in commands
    assert "--load-pass-plugin" in commands
    assert verify(directory / MODULE) == ("protected", "")

    files = {
        MODULE: directory / MODULE,
        "kunit.ko": only(root, "lib/modules/*/kernel/lib/kunit/kunit.ko"),
        **selftest_programs(workspace, tmp_path_factory.getbasetemp()),
    }
    result = guest.boot(only(root, "boot/vmlinuz-*"), LOAD, files=files).check()
    ktap.assert_passed(result.output)
    status = parse_status(result.files["status"].decode())
    assert (status["modules"], status["policy"]) == ("checked", "guarded")
    assert int(result.files["pairs"]) == 1000


def test_the_headers_refuse_a_bare_branch_and_the_wrong_compiler(module):
    directory, make = module
    assert "build with LLVM=-22" in make("LLVM=", fails=True)
    with (directory / "pibe_selftest.c").open("a") as source:
        source.write('static void __used planted(void) { asm volatile("call *%rax"); }\n')
    assert re.search(r"planted\+0x\w+: unthunked indirect call", make(fails=True))
