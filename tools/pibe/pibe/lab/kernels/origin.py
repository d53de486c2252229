# SPDX-License-Identifier: GPL-2.0
"""Hash and copy the tarball or tree of Linux that the user named. It is never written to."""

import filecmp
import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from pibe.support.errors import PibeError
from pibe.support.programs import require, run, search_path

# A copy leaves out Git's history and most products of a build. "make mrproper" removes the rest.
_LEFT_OUT = re.compile(r"\.git|.*\.(o|ko|a)|\..*\.cmd")
# Any of these makes kbuild refuse to build in another directory.
_SIGNS_OF_A_BUILD = (".config", "include/config", "arch/x86/include/generated")


def identify(origin: Path, build: Path) -> str:
    """Return a hash that changes with the content. The build directory may be inside a tree."""
    if not origin.is_dir():
        with origin.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    digest = hashlib.sha256()
    for name, path in _walk(origin, build):
        status = path.lstat()
        digest.update(repr((name, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
    return digest.hexdigest()


def copy(origin: Path, build: Path, scratch: Path) -> Path:
    """Make a clean copy in the empty directory `scratch`, and return its top."""
    top = scratch
    if origin.is_dir():
        _copy_tree(origin, build, top)
    else:
        tar = require("tar", "tar")
        run([tar, "--extract", "--no-same-owner", "--force-local", "--file", origin], cwd=scratch)
        makefiles = [*scratch.glob("Makefile")] or [*scratch.glob("*/Makefile")]
        if len(makefiles) != 1 or makefiles[0].parent.is_symlink():
            raise PibeError(f"{origin} does not hold one kernel tree; name a tarball of Linux")
        top = makefiles[0].parent
    if any((top / name).exists() for name in _SIGNS_OF_A_BUILD):
        # KBUILD_OUTPUT, or an O= in MAKEFLAGS, would turn this on a directory of the user's.
        run(["env", "-i", f"PATH={search_path()}", require("make", "make"), "mrproper"], cwd=top)
    return top


def carry_over_times(old: Path, new: Path) -> None:
    """Date the files of a new copy so that make rebuilds what differs from the old, and no more."""
    for directory, _, names in os.walk(new):
        for path in (Path(directory, name) for name in names):
            earlier = old / path.relative_to(new)
            if path.is_file() and earlier.is_file() and filecmp.cmp(path, earlier, shallow=False):
                time = earlier.stat().st_mtime_ns
                os.utime(path, ns=(time, time), follow_symlinks=False)


def _copy_tree(origin: Path, build: Path, top: Path) -> None:
    """Copy the files of a tree. The copies are writable, and are dated with the current time."""
    for name, path in _walk(origin, build):
        target = top / name
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target, follow_symlinks=False)
        if not path.is_symlink() and path.stat().st_mode & 0o100:
            target.chmod(0o755)


def _walk(
    directory: Path, build: Path, prefix: str = "", above: tuple[Path, ...] = ()
) -> Iterator[tuple[str, Path]]:
    """Yield each file, and each link that would lead to the same place in a copy.

    Other links are followed, so that nothing in a copy leads back to the user's files.
    """
    if directory in above or directory == build.resolve():
        return
    for path in sorted(directory.iterdir()):
        name = prefix + path.name
        if _LEFT_OUT.fullmatch(path.name):
            continue
        if path.is_symlink():
            if not os.path.normpath(Path(prefix, path.readlink())).startswith(("/", "..")):
                yield name, path
                continue
            path = Path(os.path.realpath(path))
        if path.is_dir():
            yield from _walk(path, build, f"{name}/", (*above, directory))
        elif path.is_file():
            yield name, path
