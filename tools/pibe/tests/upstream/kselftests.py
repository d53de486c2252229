# SPDX-License-Identifier: GPL-2.0
"""Build the kernel's selftests in a copy, because their Makefiles write beside the sources."""

import os
import re
import shutil
from contextlib import chdir
from functools import cached_property
from pathlib import Path

from pibe.lab import guest_programs
from pibe.support.programs import require, run
from upstream.runner import fingerprint

_SELFTESTS = "tools/testing/selftests"
# glibc loads this library only when a thread is ended early, so ldd does not list it.
_UNWINDER = "/lib/x86_64-linux-gnu/libgcc_s.so.1"
_UNWINDS = re.compile(rb"pthread_(exit|cancel)")


class Selftests:
    def __init__(self, source, directory):
        self._source = source
        # The top Makefile holds the release. Within one, make knows what is stale.
        self._tree = directory / f"linux-{fingerprint({'Makefile': source / 'Makefile'})}"

    def glob(self, pattern):
        return sorted((self._source / _SELFTESTS).glob(pattern))

    def files(self, directory, names, optimise="-O0"):
        """Make `names` in a selftests directory, and return them as files under /selftests."""
        output = self._copy / directory
        paths = [output / name for name in names]
        _make(output, f"USERCFLAGS={optimise} -g0", *paths)
        files = {f"/selftests/{path.relative_to(self._copy)}": path for path in paths}
        programs = [path for path in paths if path.is_file()]
        if any(_UNWINDS.search(path.read_bytes()) for path in programs):
            files[_UNWINDER] = Path(_UNWINDER)
        # Some programs look for their libraries in the working directory.
        with chdir(output):
            return files | guest_programs.libraries(programs)

    @cached_property
    def _copy(self):
        """A tree of links into the source, with the selftests and the UAPI headers as its own."""
        if not self._tree.exists():
            partial = self._tree.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            shutil.copytree(self._source / _SELFTESTS, partial / _SELFTESTS, symlinks=True)
            _make(self._source, f"O={partial / 'headers'}", "headers")
            (partial / "headers/usr").rename(partial / "usr")
            for name in "arch", "include", "mm", "scripts", "tools/arch", "tools/include":
                (partial / name).symlink_to(self._source.resolve() / name)
            (partial / "tools/scripts").symlink_to(self._source.resolve() / "tools/scripts")
            partial.rename(self._tree)
        return self._tree.resolve() / _SELFTESTS


def _make(directory, *arguments):
    # The selftests' Makefiles behave differently below another make.
    env = ["env", "-u", "MAKELEVEL", "-u", "MAKEFLAGS"]
    run([*env, require("make", "make"), f"-j{os.cpu_count()}", *arguments], cwd=directory)
