# SPDX-License-Identifier: GPL-2.0
"""Fixtures that put the selftests or the pibe command into a guest."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import pibe
import pibe_kbuild
from support.selftests import selftest_programs


@pytest.fixture(scope="module")
def run(workspace, kernel, boot, tmp_path_factory):
    """run(NAME, SCRIPT, ...) runs SCRIPT among the selftests, and fails on a kernel warning."""

    def by_name(name, script, *, files=None, **options):
        module = kernel(name).modules / "pibe_selftest.ko"
        programs = selftest_programs(workspace, tmp_path_factory.getbasetemp())
        files = {**programs, f"selftests/module/{module.name}": module, **(files or {})}
        result = boot(name, f"cd /selftests\n{script}", files=files, **options)
        print(result.output)
        return result.check()

    return by_name


@pytest.fixture(scope="module")
def run_with_replay(run, kernel):
    def by_name(name, script, *, files=None, **options):
        module = {"selftests/module/pibe_replay.ko": kernel(name).modules / "pibe_replay.ko"}
        return run(name, script, files={**module, **(files or {})}, **options)

    return by_name


LIST_MODULES = """
import contextlib, io, runpy, sys
with contextlib.suppress(SystemExit), contextlib.redirect_stdout(io.StringIO()):
    sys.argv[1:] = ["record", "--help"]
    runpy.run_module("pibe", run_name="__main__")
for module in list(sys.modules.values()):
    print(getattr(module, "__file__", ""))
"""


@pytest.fixture(scope="module")
def command_files():
    """Return the files that a guest needs to run /bin/pibe, at the paths that they have here."""
    python = os.path.realpath(sys.executable)
    path = os.pathsep.join(str(Path(each.__file__).parents[1]) for each in (pibe, pibe_kbuild))
    modules = subprocess.check_output(
        [python, "-S", "-c", LIST_MODULES], env={"PYTHONPATH": path}, text=True
    ).splitlines()
    binaries = [python, *(name for name in modules if name.endswith(".so"))]
    linked = subprocess.check_output(["ldd", *binaries], text=True)
    libraries = re.findall(r"(/.*) \(0x", linked)
    # Python finds its library by os.py, which it never loads from the file.
    names = [python, os.__file__, str(Path(pibe.__file__).with_name("__main__.py"))]
    script = f"#!/bin/sh\nPYTHONPATH='{path}' exec '{python}' -S -m pibe \"$@\"\n"
    return {"bin/pibe": script.encode()} | {
        name: Path(name) for name in [*names, *modules, *libraries] if name
    }
