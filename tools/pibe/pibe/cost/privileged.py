# SPDX-License-Identifier: GPL-2.0
"""The module that times privileged operations. Only the user builds and loads it."""

from pathlib import Path

from pibe.cost.timing import Round, parse_reading
from pibe.support.errors import PibeError
from pibe_kbuild.atomic import write_atomically

PARAMETERS = Path("/sys/module/pibe_cost/parameters")

_SOURCES = Path(__file__).with_name("module")
_FILES = ("Kbuild", "pibe_cost.c")
_OPERATIONS = ("cr3_switch", "ibpb", "ibrs", "kernel_verw")


def read_results() -> Round:
    return {name: _read(PARAMETERS / name) for name in _OPERATIONS}


def _read(path: Path) -> float | str:
    try:
        return parse_reading(path.read_text())
    except FileNotFoundError:
        return "the module pibe_cost is not loaded; see --write-module"
    except ValueError:
        return "the module pibe_cost has no result yet"


def write_source(directory: Path) -> None:
    files = {directory / name: (_SOURCES / name).read_bytes() for name in _FILES}
    for path, content in files.items():
        if path.exists() and path.read_bytes() != content:
            raise PibeError(f"{path} exists and differs; give --write-module a new directory")
    try:
        directory.mkdir(parents=True, exist_ok=True)
        for path, content in files.items():
            write_atomically(path, content)
    except OSError as error:
        raise PibeError(
            f"cannot write to {directory}: {error.strerror}; give --write-module another directory"
        ) from None
