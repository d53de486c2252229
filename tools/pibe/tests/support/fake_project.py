# SPDX-License-Identifier: GPL-2.0
"""A build directory in which the kernel builder runs fake_make.py instead of make."""

import os
import sys
import tarfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from pibe.lab.building import builder
from pibe.lab.building.profiles import PROFILES, Recipe
from pibe.lab.kernels import source
from pibe.lab.kernels.kbuild import Kbuild
from pibe.lab.kernels.locks import Locks
from pibe.lab.kernels.native import sources as native_sources
from pibe.lab.kernels.workspace import Workspace
from pibe.support.progress import Steps

DEMO = ("baseline", "defended", "pibe")
HARDENED = {"defended", "profile", "pibe"}


class Project:
    """A build directory with a tiny tarball and an overlay of its own."""

    def __init__(self, root, monkeypatch):
        self.root = root
        self.workspace = Workspace(root / "build", root / "linux.tar")
        self.profile = b"first profile"
        self.workload = "first workload"
        self.uninstalled = []
        self.done = []
        self.write("build/faults", "")
        self.write("stock/tools/testing/selftests/pibe/module/Kbuild", "pibe_selftest")
        self.write("stock/tools/testing/selftests/livepatch/test_modules/Kbuild", "test_klp")
        self.write("stock/arch/x86/configs/x86_64_defconfig", "CONFIG_STOCK=y\n")
        self.write("stock/Makefile", "")
        self.pack("one")

        fake = Path(__file__).with_name("fake_make.py")
        self.write("bin/make", f'#!/bin/sh\nexec {sys.executable} -S {fake} "$@"\n').chmod(0o755)
        monkeypatch.setenv("PATH", str(root / "bin"), prepend=os.pathsep)
        monkeypatch.delenv("PIBE_FLAGS", raising=False)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
        monkeypatch.setattr(source, "OVERLAY", root / "overlay")
        monkeypatch.setattr(source, "install", lambda _: self.uninstalled.clear())
        plan = SimpleNamespace(changes=self.uninstalled)
        monkeypatch.setattr(source, "plan_install", lambda *_: plan)
        monkeypatch.setattr(source, "overlay_for", lambda *_: None)
        monkeypatch.setattr(native_sources, "install", lambda _: None)
        for name, recipe in PROFILES.items():
            if name == "native.profile":
                monkeypatch.setitem(PROFILES, name, replace(recipe, train=self._train_natively))
            elif isinstance(recipe, Recipe):
                fake = Recipe(recipe.kernel, self._train, lambda: self.workload)
                monkeypatch.setitem(PROFILES, name, fake)
        real_build = Kbuild.build

        def recording_build(kbuild, inputs):
            self.done.append(kbuild._definition.name)
            real_build(kbuild, inputs)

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
        with tarfile.open(self.root / "linux.tar", "w") as tar:
            tar.add(self.root / "stock", "linux-source")

    def build(self, *names, **options):
        """Build the kernels, and return the names of those built and of the trainings that ran."""
        self.done.clear()
        with Steps() as steps:
            builder.build(names or DEMO, self.workspace, steps, **options)
        return set(self.done)

    def locks(self):
        """Return the workspace's locks, as another command would take them."""
        return Locks(self.workspace.locks, Steps())


@pytest.fixture
def project(tmp_path, monkeypatch):
    return Project(tmp_path, monkeypatch)
