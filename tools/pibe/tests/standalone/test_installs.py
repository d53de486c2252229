# SPDX-License-Identifier: GPL-2.0
"""Test pibe as pip installs it, from a wheel and from git, with the checkout out of its reach."""

import os
import shutil
import subprocess
import sys

import pytest

from entries import DEMO_KERNELS
from pibe.installer import layout
from pibe.support.paths import OVERLAY
from pibe.support.programs import require, run
from support import stock_trees
from support.paths import REPOSITORY

PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
PACKAGES = {"tools/pibe/pibe": "pibe", "scripts/pibe/pibe_kbuild": "pibe_kbuild"}
IMPORT_ALL = """
import importlib, pkgutil, pibe
for module in pkgutil.walk_packages(pibe.__path__, "pibe."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
print(pibe.__file__)
"""
FINGERPRINTS = """
import sys, pathlib
from pibe.lab.bench import training
from pibe.lab.kernels import definitions, source, workspace
sources = source.Source(workspace.Workspace(pathlib.Path(sys.argv[1])), None, None)
print(training.fingerprint())
for kernel in map(definitions.KERNELS.get, ("baseline", "pibe", "um-pibe")):
    print(kernel, kernel.requested_config(), sources.fingerprint(kernel))
"""


def git(directory, *arguments):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.org")
    return run([require("git", "git"), "-C", directory, *identity, *arguments])


def source_files():
    listed = git(REPOSITORY, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    return [name for name in listed.split("\0") if name and os.path.lexists(REPOSITORY / name)]


def build_wheel(checkout, directory):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", directory]
    subprocess.run(build, cwd=checkout, check=True)
    [wheel] = directory.glob("*.whl")
    return wheel


def test_a_wheel_carries_every_file_and_the_overlay(tmp_path):
    site = tmp_path / "site"
    options = ["--no-index", "--no-deps", "--no-compile", "--target", site]
    run([*PIP, "install", *options, build_wheel(REPOSITORY, tmp_path)])

    installed = [
        site / name.replace(directory, package, 1)
        for name in source_files()
        for directory, package in PACKAGES.items()
        if name.startswith(f"{directory}/")
    ]
    assert site / "pibe/lab/configs/demo.config" in installed
    assert [path for path in installed if not path.exists()] == []

    overlay = site / "pibe/overlay"
    assert layout.overlay_files(overlay) == layout.overlay_files(REPOSITORY)
    assert layout.overlay_files(OVERLAY) == layout.overlay_files(REPOSITORY)
    assert "scripts/pibe/pibe_kbuild/profile.py" in layout.overlay_files(overlay)
    assert list(overlay.glob("scripts/pibe/hooks/6.12/*.toml"))
    subprocess.run([sys.executable, "-S", "-m", "pibe", "--help"], cwd=site, check=True)


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, tmp_path_factory):
    """installed(PROGRAM, ARGUMENT...) runs it from a new venv, which has only what pibe needs."""
    home = tmp_path_factory.mktemp(request.param)
    checkout, venv = home / "checkout", home / "venv"
    for name in source_files():
        (checkout / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(REPOSITORY / name, checkout / name, follow_symlinks=False)
    if request.param == "git":
        for command in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=All"]:
            git(checkout, *command)
    origin = f"git+file://{checkout}" if request.param == "git" else build_wheel(checkout, home)
    run([sys.executable, "-m", "venv", "--without-pip", venv])
    run([*PIP, "--python", venv / "bin/python", "install", "--no-compile", origin])
    shutil.rmtree(checkout)

    def run_installed(program, *arguments, **variables):
        done = subprocess.run(
            [venv / "bin" / program, *arguments],
            cwd=home,
            env={"PATH": os.environ["PATH"], "HOME": home, **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stdout
        return done.stdout

    return run_installed


@pytest.mark.packages
def test_every_module_finds_its_dependencies(installed):
    assert "/venv/lib/" in installed("python", "-c", IMPORT_ALL)


@pytest.mark.packages
def test_pibe_install(installed, tmp_path):
    stock_tree = stock_trees.installed()
    tree = shutil.copytree(stock_tree, tmp_path / "linux")
    assert "PIBE installed" in installed("pibe", "install", tree)
    for name, file in layout.overlay_files(REPOSITORY).items():
        assert (tree / name).read_bytes() == file.content
    assert "Makefile.pibe" in (tree / "Makefile").read_text()
    assert "PIBE removed" in installed("pibe", "install", "--remove", tree)
    run(["diff", "--recursive", stock_tree, tree])


@pytest.mark.packages
def test_pibe_demo_takes_the_checkouts_kernels_as_its_own(installed, kernel, workspace):
    for name in DEMO_KERNELS:
        kernel(name)
    output = installed("pibe", "demo", PIBE_BUILD=workspace.root)
    assert [name for name in DEMO_KERNELS if f"{name} is up to date" not in output] == []
    assert "Training" not in output
    assert "No hardened kernel executed a bare branch" in output


@pytest.mark.packages
def test_pibe_verify(installed, kernel):
    assert ": protected" in installed("pibe", "verify", kernel("pibe").vmlinux)


@pytest.mark.packages
def test_fingerprints_do_not_depend_on_where_pibe_is(installed, workspace):
    here = run([sys.executable, "-c", FINGERPRINTS, workspace.root])
    assert installed("python", "-c", FINGERPRINTS, workspace.root) == here
