# SPDX-License-Identifier: GPL-2.0
"""Collect this machine's programs, with their libraries, for use in a guest.

Each function returns a dictionary for the `files` of guest.boot(). Join several with `|`.
"""

import marshal
import re
import sys
import sysconfig
from collections.abc import Iterable
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from types import ModuleType

from elftools.elf.dynamic import DynamicSegment
from elftools.elf.elffile import ELFFile

from pibe.support.errors import PibeError
from pibe.support.programs import require, run

Files = dict[str, Path | bytes]

_LIB = "lib/x86_64-linux-gnu"
_STDLIB = Path(sysconfig.get_path("stdlib"))
_UNWANTED = re.compile(
    r"__pycache__|config-\d.*|site-packages"
    r"|distutils|ensurepip|idlelib|lib2to3|pydoc_data|test|tkinter|turtledemo"
)


def program(name: str, package: str) -> Files:
    """Return /bin/`name` with its libraries. Debian ships it in `package`.

    The guest's shell prefers busybox's own commands. If busybox has one of the same name, call the
    program by its path, as in /bin/ip.
    """
    path = Path(require(name, package))
    return {f"/bin/{name}": path, **libraries([path])}


def libraries(files: Iterable[Path], root: Path | None = None) -> Files:
    """Return the loader and the libraries that any of `files` needs, at the same paths as here.

    `root` is a directory of unpacked packages. Its libraries are preferred to this machine's.
    """
    dynamic = [path for path in files if _needs_libraries(path)]
    private = ["env", f"LD_LIBRARY_PATH={root}/usr/{_LIB}:{root}/{_LIB}"] if root else []
    listing = run([*private, require("ldd", "libc-bin"), *dynamic]) if dynamic else ""
    if missing := re.search(r"(\S+) => not found", listing):
        raise PibeError(f"{missing[1]} is missing; install the package that has it")
    found = re.findall(r"\s(/.*) \(0x", listing)
    return {name.removeprefix(str(root or "")): Path(name) for name in found}


def python(*packages: ModuleType) -> Files:
    """Return /bin/python3, the standard library, and `packages` without their dependencies."""
    interpreter = Path(sys.executable).resolve()
    files = _compile_tree(_STDLIB, _STDLIB)
    for package in packages:
        files |= _compile_tree(Path(package.__path__[0]), _STDLIB / package.__name__)
    extensions = [Path(str(source)) for name, source in files.items() if name.endswith(".so")]
    return files | libraries([interpreter, *extensions]) | {"/bin/python3": interpreter}


def _needs_libraries(path: Path) -> bool:
    with path.open("rb") as file:
        if file.read(4) != b"\x7fELF":
            return False
        return any(
            isinstance(segment, DynamicSegment) and any(segment.iter_tags("DT_NEEDED"))
            for segment in ELFFile(file).iter_segments()
        )


def _compile_tree(source: Path, target: Path) -> Files:
    """Return a tree of Python modules as bytecode, because an emulated CPU compiles slowly."""
    files: Files = {}
    for path in source.iterdir():
        if _UNWANTED.fullmatch(path.name):
            continue
        if path.is_dir():
            files |= _compile_tree(path, target / path.name)
        elif path.suffix == ".py":
            code = SourceFileLoader(path.stem, str(path)).get_code(path.stem)
            header = MAGIC_NUMBER.ljust(16, b"\0")
            files[str(target / f"{path.name}c")] = header + marshal.dumps(code)
        else:
            files[str(target / path.name)] = path
    return files
