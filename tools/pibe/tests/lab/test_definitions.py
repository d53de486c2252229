# SPDX-License-Identifier: GPL-2.0
"""Every kernel that the laboratory defines is built by a make target."""

import re
import shlex
import subprocess

import pytest

from entries import ENTRIES
from pibe import cli
from pibe.lab.building import builder
from pibe.lab.kernels.definitions import KERNELS
from pibe.support.errors import PibeError
from support.paths import REPOSITORY


def pibe_commands(target):
    """Return the arguments of each pibe command that `make target` would run."""
    dry_run = ["make", "--dry-run", target]
    lines = subprocess.check_output(dry_run, cwd=REPOSITORY, text=True)
    return [shlex.split(arguments) for arguments in re.findall(r"/bin/pibe (.*)", lines)]


@pytest.fixture
def unreached(tmp_path, monkeypatch):
    """unreached(TARGETS) gives the kernels that neither they nor "make test-full" would build."""
    built = set()

    def note_and_stop(self, names):
        built.update(self._with_prerequisites(names))
        raise PibeError("the build would start here")

    monkeypatch.setenv("PIBE_BUILD", str(tmp_path))
    monkeypatch.setattr(builder, "Source", lambda *_: None)
    monkeypatch.setattr(builder._Builder, "run", note_and_stop)

    def by_targets(targets):
        for target in targets:
            for arguments in pibe_commands(target):
                assert cli.main(arguments) != 0
        return KERNELS.keys() - built.union(*ENTRIES.values())

    return by_targets


def test_every_kernel_is_built_by_a_make_target(unreached):
    targets = re.findall(
        r"^(demo|bench-[\w-]+): setup", (REPOSITORY / "Makefile").read_text(), re.M
    )
    assert unreached(targets) == set()


def test_a_kernel_without_a_target_is_noticed(unreached):
    targets = ["demo", "bench-native", "bench-paper", "bench-tracing"]
    assert unreached(targets) == {"llvm-pgo", "um-jumpswitch"}
