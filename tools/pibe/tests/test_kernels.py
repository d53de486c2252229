# SPDX-License-Identifier: GPL-2.0
"""What the builder builds and when, with a stand-in for the kernel's make."""

import fcntl
import os
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from itertools import accumulate
from pathlib import Path

import pytest

from pibe.bench import training
from pibe.bench.native import sources as native_sources
from pibe.bench.native import user_mode
from pibe.errors import PibeError
from pibe.kernels import builder, source
from pibe.kernels.definitions import KERNELS
from pibe.kernels.jobs import Jobs
from pibe.kernels.kbuild import Kbuild, dropped_options
from pibe.kernels.workspace import Workspace
from pibe.progress import Steps

DEMO = ("baseline", "defended", "pibe")
HARDENED = {"defended", "profile", "pibe"}


class Project:
    """A build directory with a tiny tarball and an overlay of its own."""

    def __init__(self, root, monkeypatch):
        self.root = root
        self.workspace = Workspace(root / "build", root / "linux.tar")
        self.profile = b"first profile"
        self.done = []
        self.write("build/faults", "")
        self.write("stock/tools/testing/selftests/pibe/module/Kbuild", "")
        self.pack("one")

        fake = Path(__file__).with_name("fake_make.py")
        self.write("bin/make", f'#!/bin/sh\nexec {sys.executable} -S {fake} "$@"\n').chmod(0o755)
        monkeypatch.setenv("PATH", str(root / "bin"), prepend=os.pathsep)
        monkeypatch.delenv("PIBE_FLAGS", raising=False)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
        monkeypatch.setattr(source, "OVERLAY", root / "overlay")
        monkeypatch.setattr(source, "install", lambda _: 0)
        monkeypatch.setattr(native_sources, "install", lambda _: None)
        monkeypatch.setattr(training, "train", self._train)
        monkeypatch.setattr(user_mode, "train", self._train_natively)
        real_build = Kbuild.build

        def recording_build(kbuild, fingerprint):
            self.done.append(kbuild._definition.name)
            real_build(kbuild, fingerprint)

        monkeypatch.setattr(Kbuild, "build", recording_build)

    def _train(self, _):
        self.done.append("training")
        return self.profile

    def _train_natively(self, _):
        self.done.append("um-training")
        return b"native " + self.profile

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def pack(self, version):
        self.write("stock/version", version)
        with tarfile.open(self.workspace.tarball, "w") as tar:
            tar.add(self.root / "stock", "linux-source")

    def build(self, *names):
        """Return what had to be done."""
        self.done.clear()
        with Steps() as steps:
            builder.build(names or DEMO, self.workspace, steps)
        return set(self.done)


@pytest.fixture
def project(tmp_path, monkeypatch):
    return Project(tmp_path, monkeypatch)


def test_first_run_builds_everything_and_second_nothing(project):
    assert project.build() == {"baseline", "training", *HARDENED}
    assert project.done[0] == "defended", "the critical chain starts first"
    assert project.build() == set()

    pibe = project.workspace.kernel("pibe")
    assert pibe.image.read_bytes() == project.profile
    assert pibe.read_record().summary == "PIBE summary\n  matched   99%"
    assert pibe.read_record().link_seconds is not None
    assert "pibe-optimize PROFILE=" in (pibe.directory / "build.log").read_text()
    assert sorted(path.name for path in pibe.modules.iterdir()) == ["kunit.ko", "pibe_selftest.ko"]
    assert [p.name for p in project.workspace.kernel("baseline").modules.iterdir()] == ["kunit.ko"]


def test_paper_needs_only_the_profile(project):
    assert project.build("paper") == {"profile", "training", "paper"}
    assert "CONFIG_PIBE_POLICY_PAPER=y" in project.workspace.kernel("paper").config.read_text()


@pytest.mark.parametrize(
    ("edited", "redone"),
    [
        ("Documentation/pibe.rst", set()),
        ("selftests/pibe/counts.c", set()),
        ("scripts/pibe/plugin/test/inline.ll", set()),
        ("scripts/pibe/pibe_kbuild/summary.py", {"pibe"}),
        ("scripts/pibe/plugin/Inliner.cpp", {"profile", "training", "pibe"}),
        ("arch/x86/pibe/thunks.S", {"training", *HARDENED}),
        ("selftests/pibe/module/pibe_selftest.c", {"training", *HARDENED}),
        ("scripts/pibe/patches/6.12/0001.patch", {"baseline", "training", *HARDENED}),
    ],
)
def test_an_edit_rebuilds_what_it_can_change(project, edited, redone):
    project.build()
    project.write(f"overlay/{edited}", "new")
    assert project.build() == redone


def test_the_profile_counts_by_content(project, monkeypatch):
    project.build("pibe")
    monkeypatch.setattr(training, "fingerprint", lambda: "another workload")
    assert project.build("pibe") == {"training"}
    project.workspace.profile.write_text("another profile")
    assert project.build("pibe") == {"pibe"}


def test_optimizer_flags_count(project, monkeypatch):
    project.build()
    monkeypatch.setenv("PIBE_FLAGS", "-anything")
    assert project.build() == {"pibe"}


def test_a_deleted_image_comes_back(project):
    project.build("baseline")
    project.workspace.kernel("baseline").image.unlink()
    assert project.build("baseline") == {"baseline"}


def test_a_new_tarball_replaces_source_and_objects(project):
    project.build("baseline")
    stale = project.write("build/obj/plain/stale.o", "")
    project.pack("two")
    assert project.build("baseline") == {"baseline"}
    assert (project.workspace.source / "version").read_text() == "two"
    assert not stale.exists()


def test_a_dropped_option_stops_the_build(project):
    project.write("build/faults", "drop CONFIG_PIBE_LVI=y")
    with pytest.raises(PibeError, match="Kconfig dropped CONFIG_PIBE_LVI=y from defended"):
        project.build("defended")


def test_dropped_options_compares_values():
    requested = "CONFIG_A=m\nCONFIG_B=y\n# CONFIG_C is not set\nCONFIG_D=n\n"
    config = "CONFIG_A=y\nCONFIG_B=y\nCONFIG_C=y\n"
    assert dropped_options(requested, config) == ["CONFIG_A=m", "CONFIG_C=n"]


def test_a_failure_keeps_the_old_kernel_and_stops_the_other_tree(project):
    project.build()
    old = project.workspace.kernel("baseline").read_record()
    project.write("overlay/Kconfig.pibe", "new")
    project.write("build/faults", "fail plain\nhang thunks")
    with pytest.raises(PibeError, match=r"baseline did not build.*\n.*undefined symbol: planted"):
        project.build()
    assert project.workspace.kernel("baseline").read_record() == old


def test_a_second_builder_waits(project):
    with ThreadPoolExecutor() as pool, (project.workspace.root / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        second = pool.submit(project.build, "baseline")
        assert wait([second], timeout=1).not_done
        assert not project.workspace.source.exists()
    assert second.result() == {"baseline"}


def test_an_unknown_kernel_lists_the_known(project):
    with pytest.raises(PibeError, match=", ".join(KERNELS)):
        project.build("fast")


def test_real_makes_share_one_limit(tmp_path):
    job = "echo 1 >>changes; sleep 0.5; echo -1 >>changes"
    (tmp_path / "Makefile").write_text(f"all: a b c d\na b c d:\n\t{job}\n")

    def chain():
        with jobs.slot():
            return jobs.make(["-C", str(tmp_path)], os.environ, print)

    with (tmp_path / "lock").open("w") as lock, closing(Jobs(3, lock.fileno())) as jobs:
        with ThreadPoolExecutor() as pool:
            chains = [pool.submit(chain) for _ in range(2)]
        assert [chain.result() for chain in chains] == [0, 0]
    assert max(accumulate(map(int, (tmp_path / "changes").read_text().split()))) == 3
