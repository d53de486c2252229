# SPDX-License-Identifier: GPL-2.0
"""Test that nothing imports a test file or a conftest.py. Shared code belongs in support/."""

import ast
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]


def imports_of_test_files(root):
    """Return FILE:LINE for each import, under `root`, of a test file or a conftest.py there."""
    files = sorted(root.rglob("*.py"))
    forbidden = {file.stem for file in files if file.stem.startswith("test_")} | {"conftest"}
    return [
        f"{file.relative_to(root)}:{node.lineno}"
        for file in files
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.Import | ast.ImportFrom) and forbidden & names_in(node)
    ]


def names_in(statement):
    dotted = [getattr(statement, "module", None) or "", *(each.name for each in statement.names)]
    return {part for name in dotted for part in name.split(".")}


def test_nothing_imports_a_test_file():
    assert imports_of_test_files(TESTS) == []


@pytest.mark.parametrize("importer", ["booted/test_two.py", "support/helper.py"])
@pytest.mark.parametrize(
    "statement",
    [
        "import test_one",
        "import os, booted.test_one as one",
        "from booted import test_one",
        "from booted.test_one import helper",
        "from . import test_one",
        "from .test_one import helper",
        "def late(): import test_one",
        "from conftest import boot",
    ],
)
def test_an_import_of_a_test_file_is_found(tmp_path, importer, statement):
    for folder in ("booted", "support"):
        (tmp_path / folder).mkdir()
    (tmp_path / "booted/test_one.py").write_text("from support import helper\n")
    (tmp_path / importer).write_text(f"import os\n{statement}\n")
    assert imports_of_test_files(tmp_path) == [f"{importer}:2"]
