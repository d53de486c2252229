# SPDX-License-Identifier: GPL-2.0
"""The files and tests that the manual names exist, and so do the pages that the code names."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import pytest

from pibe.installer import layout
from support.paths import REPOSITORY

PAGES = sorted((REPOSITORY / "Documentation").rglob("*.rst"))
FOLDERS = ("Documentation", "arch", "include", "kernel", "scripts", "selftests", "tools")

# A path of PIBE's own starts in a top-level folder and has "pibe" in it, unlike a stock file's.
OWN_PATH = re.compile(rf"(?<![\w/.-])(?:{'|'.join(FOLDERS)})/[\w/.-]*pibe[\w/.-]*")
# The manual also gives only the end of a path, for kinds of file that it never cites from Linux.
SHORT_PATH = re.compile(r"``([\w/.-]+\.(?:py|cpp|test|toml))``")
TEST_NAME = re.compile(r"``(test_\w+)``")
MAP_ROW = re.compile(r"((?:  )+)(\S+)  +\S.*")


@cache
def files() -> list[Path]:
    paths = [path for folder in FOLDERS for path in (REPOSITORY / folder).rglob("*")]
    paths += (REPOSITORY / "Kconfig.pibe", REPOSITORY / "pyproject.toml")
    return [path for path in paths if path.is_file() and path.suffix != ".pyc"]


@cache
def known_paths() -> set[str]:
    """Return every file and folder, as the repository and as a kernel tree name them."""
    names = [path.relative_to(REPOSITORY) for path in files()]
    names += map(Path, layout.overlay_files(REPOSITORY))
    return {str(path) for name in names for path in (name, *name.parents)}


@cache
def known_tests() -> set[str]:
    texts = (path.read_text() for path in files() if path.match("test_*.py"))
    return {name for text in texts for name in re.findall(r"def (test_\w+)", text)}


def missing(text: str) -> Iterator[str]:
    for path in OWN_PATH.findall(text):
        if path.rstrip("./") not in known_paths() and not layout.is_build_product(path, ()):
            yield path
    for end in SHORT_PATH.findall(text):
        if not any(f"/{path}".endswith(f"/{end}") for path in known_paths()):
            yield end
    yield from (name for name in TEST_NAME.findall(text) if name not in known_tests())


def mapped_paths(text: str) -> Iterator[str]:
    """Yield the full path of each row in a map, where indentation shows what a folder holds."""
    parts: list[str] = []
    for row in filter(None, map(MAP_ROW.fullmatch, text.splitlines())):
        parts[len(row[1]) // 2 - 1 :] = [row[2]]
        yield "".join(parts).rstrip("/")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_what_a_page_names_exists(page):
    assert list(missing(page.read_text())) == []


def test_the_map_of_the_repository_is_true():
    page = (REPOSITORY / "Documentation/pibe/architecture.rst").read_text()
    section = page[page.index("Map of the repository") : page.index("Where a change goes")]
    paths = set(mapped_paths(section))
    assert "kernel/pibe/counters" in paths
    assert paths - known_paths() == set()


def test_the_pages_that_the_code_names_exist():
    cited = re.compile(rb"Documentation/pibe[\w/-]*\.rst")
    pages = {page.decode() for path in files() for page in cited.findall(path.read_bytes())}
    assert "Documentation/pibe/objtool.rst" in pages
    assert pages - known_paths() == set()


def test_the_readme_links_to_every_page_and_to_no_other():
    linked = set(
        re.findall(r"\]\((Documentation/\S+\.rst)\)", (REPOSITORY / "README.md").read_text())
    )
    assert linked == {str(page.relative_to(REPOSITORY)) for page in PAGES}


def test_stale_names_are_found():
    text = (
        "Edit kernel/pibe/gone.c, not kernel/pibe/Makefile. See ``gone.py``, ``cli.py``, "
        "``test_gone``, ``tools/objtool/pibe/``, /sys/kernel/debug/pibe/ and kernel/fork.c."
    )
    assert list(missing(text)) == ["kernel/pibe/gone.c", "gone.py", "test_gone"]
