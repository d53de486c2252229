# SPDX-License-Identifier: GPL-2.0
"""Test that "make lint" refuses a wrong import, and that the manual's programs start."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.paths import REPOSITORY

LINTER = [
    Path(sys.executable).with_name("lint-imports"),
    "--no-cache",
    f"--config={REPOSITORY / 'pyproject.toml'}",
]


@pytest.fixture
def lint(tmp_path):
    """lint(FILE, LINE) adds a line to a copy of the packages, and runs import-linter on that."""
    for package in ("tools/pibe/pibe", "scripts/pibe/pibe_kbuild"):
        unneeded = shutil.ignore_patterns("overlay", "__pycache__")
        shutil.copytree(REPOSITORY / package, tmp_path / Path(package).name, ignore=unneeded)

    def run(file, line):
        with (tmp_path / file).open("a") as source:
            print(line, file=source)
        environment = {"PYTHONPATH": str(tmp_path), "COLUMNS": "200"}
        return subprocess.run(LINTER, cwd=tmp_path, env=environment, capture_output=True, text=True)

    return run


def test_an_import_from_a_lower_layer_passes(lint):
    result = lint("pibe/verify/text.py", "import pibe.profiles.inputs")
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(
    ("file", "line", "complaint"),
    [
        ("pibe/cost/report.py", "import pibe.lab", "pibe.cost is not allowed to import pibe.lab"),
        ("pibe/lab/demo.py", "import pibe.cli", "pibe.lab is not allowed to import pibe.cli"),
        ("pibe/image/binary.py", "import pibe.image.space", "No cycles are allowed in pibe.image"),
        ("pibe/homeless.py", "", "not listed as layers:\n\n- pibe.homeless"),
        ("pibe_kbuild/fit.py", "import pibe.cli", "pibe_kbuild is not allowed to import pibe"),
    ],
)
def test_a_wrong_import_fails(lint, file, line, complaint):
    result = lint(file, line)
    assert result.returncode == 1
    assert complaint in result.stdout


@pytest.mark.parametrize(
    "program", ["kernels", "cost", "bench.lbr", "bench.timer_accuracy", "bench.apps.general"]
)
def test_the_laboratory_has_the_programs_that_the_manual_shows(program):
    usage = subprocess.check_output([sys.executable, "-m", f"pibe.{program}", "--help"], text=True)
    assert usage.startswith(f"usage: python -m pibe.{program} ")


def test_the_laboratory_has_no_second_name_for_imports():
    command = [sys.executable, "-c", "import pibe.bench.lbr"]
    assert "No module named" in subprocess.run(command, capture_output=True, text=True).stderr
