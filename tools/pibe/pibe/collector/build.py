# SPDX-License-Identifier: GPL-2.0
"""Compile the collector, and keep it in a cache."""

import hashlib
import os
import shutil
import sys
import tempfile
from pathlib import Path

from pibe.image import landmarks, thunk_list
from pibe.support.errors import PibeError
from pibe.support.paths import OVERLAY
from pibe.support.programs import run, search_path
from pibe_kbuild.atomic import write_atomically

NAME = "pibe-collect"

_SOURCES = Path(__file__).parent
_KERNEL_HEADERS = ("include/linux/pibe_window.h", landmarks.FILE, thunk_list.FILE)
_WARNINGS = ("-Wall", "-Wextra", "-Wno-unused-parameter", "-Werror=excess-initializers")
_ELSEWHERE = f"or put a {NAME} in PATH, which 'pibe collector' builds on another machine"


def compile_collector() -> bytes:
    """Return a static program, which needs nothing of the machine that it runs on."""
    clang, bpftool = _tool("clang"), _tool("bpftool")
    with tempfile.TemporaryDirectory(prefix="pibe-collector-") as scratch:
        work = Path(scratch)
        for source in _sources():
            shutil.copyfile(source, work / source.name)
        # Newer instruction sets need newer kernels. Debian keeps <asm/types.h> by architecture.
        bpf = ("--target=bpf", "-mcpu=v2", "-idirafter", "/usr/include/x86_64-linux-gnu")
        debug = ("-g", "-fdebug-compilation-dir=.")
        host = sorted(path.name for path in work.glob("*.c") if path.name != "count.bpf.c")
        try:
            run([clang, *bpf, *debug, *_WARNINGS, "-O2", "-c", "count.bpf.c"], cwd=work)
            # Linking the object with bpftool strips its DWARF.
            run([bpftool, "gen", "object", "count_bpf.o", "count.bpf.o"], cwd=work)
            skeleton = run([bpftool, "gen", "skeleton", "count_bpf.o"], cwd=work)
            (work / "count.skel.h").write_text(skeleton)
            flags = ("-D_GNU_SOURCE", *_WARNINGS, "-O2", "-static", "-s")
            run([clang, *flags, *host, *_libraries(), "-o", NAME], cwd=work)
        except PibeError as error:
            raise PibeError(
                f"cannot build the collector: {error}\n"
                f"Install the packages libbpf-dev and libc6-dev, {_ELSEWHERE}"
            ) from None
        return (work / NAME).read_bytes()


def fingerprint() -> str:
    content = b"".join(path.read_bytes() for path in [Path(__file__), *_sources()])
    return hashlib.sha256(content).hexdigest()


def find_collector() -> Path:
    """Return the collector in PATH, or else the cached one, which is built if need be."""
    if installed := shutil.which(NAME):
        return Path(installed)
    cached = _private_directory(cache_directory()) / f"{NAME}-{fingerprint()[:16]}"
    if not cached.exists():
        print("pibe: building the collector, which takes a few seconds once", file=sys.stderr)
        write_atomically(cached, compile_collector(), mode=0o700)
    return cached


def cache_directory() -> Path:
    # Under sudo, HOME and XDG_CACHE_HOME may be those of a user who must not choose root's code.
    if os.geteuid() == 0:
        return Path("/var/cache/pibe")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pibe")


def _private_directory(path: Path) -> Path:
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise PibeError(f"cannot make {path}: {error.strerror}; create it, {_ELSEWHERE}") from None
    status = path.stat()
    if status.st_uid != os.geteuid() or status.st_mode & 0o022:
        raise PibeError(f"other users can write to {path}, so it is no place for code; remove it")
    return path


def _sources() -> list[Path]:
    return [*sorted(_SOURCES.glob("*.[ch]")), *(OVERLAY / name for name in _KERNEL_HEADERS)]


def _libraries() -> list[str]:
    """Ask pkg-config what a static libbpf needs, since that differs between distributions."""
    return run([_tool("pkg-config"), "--static", "--libs", "libbpf"]).split()


def _tool(name: str) -> str:
    path = shutil.which(name, path=f"{search_path()}:/usr/sbin")
    if path is None:
        raise PibeError(
            f"building the collector needs {name}; "
            f"install the packages clang, bpftool, libbpf-dev and pkgconf, {_ELSEWHERE}"
        )
    return path
