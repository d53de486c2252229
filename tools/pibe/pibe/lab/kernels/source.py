# SPDX-License-Identifier: GPL-2.0
"""The source tree that kernels are built from, which is a copy of Linux with PIBE installed."""

import hashlib
import os
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pibe.install import install
from pibe.installer.layout import HOOKS, overlay_files, overlay_for
from pibe.installer.plan import plan_install
from pibe.lab.kernels import origin
from pibe.lab.kernels.definitions import TEST_MODULE, Definition
from pibe.lab.kernels.locks import Locks
from pibe.lab.kernels.native import sources as native_sources
from pibe.lab.kernels.workspace import Workspace
from pibe.support.errors import PibeError
from pibe.support.paths import OVERLAY
from pibe.support.progress import Steps
from pibe_kbuild.atomic import write_if_changed

_NEVER_BUILT = ("Documentation/", "tools/testing/")
SOURCE_LOCK = "source"
DEBIAN_TARBALL = Path("/usr/src/linux-source-6.12.tar.xz")
# These two files in the copy hold the hash and the path of the tarball or tree it was made from.
_STAMP = ".tarball-sha256"
_ORIGIN = ".pibe-origin"


def _can_change(name: str, definition: Definition) -> bool:
    if name.startswith(TEST_MODULE):
        return definition.test_module
    return not name.startswith((*_NEVER_BUILT, *definition.unused))


class Source:
    """The source tree in a build directory. It is unpacked and updated when a build needs it."""

    def __init__(self, workspace: Workspace, locks: Locks, steps: Steps) -> None:
        self._workspace = workspace
        self._locks = locks
        self._steps = steps
        self._preparing = threading.Lock()
        self._origin = self._choose_origin()
        if self._origin.exists():
            self._identity = origin.identify(self._origin, workspace.root)
        elif not workspace.linux and self._read(_STAMP):
            # The tarball or tree has gone, but the copy that was made from it can still be used.
            self._identity = self._read(_STAMP)
        else:
            raise PibeError(
                f"{self._origin} is missing; install linux-source-6.12, or name a tarball or tree"
            )
        if self._read(_STAMP) == self._identity:
            self._note_origin(workspace.source)

    def fingerprint(self, definition: Definition) -> str:
        """Return a hash of Linux and of those overlay files that can change this kernel."""
        files = {name: file.content for name, file in overlay_files(OVERLAY).items()}
        for table in OVERLAY.glob(f"{HOOKS}/*/*.toml"):
            files[str(table.relative_to(OVERLAY))] = table.read_bytes()
        if definition.tree.user_mode:
            files |= native_sources.read()
        digest = hashlib.sha256(self._identity.encode())
        for name, content in sorted(files.items()):
            if _can_change(name, definition):
                digest.update(f"{name} {len(content)}\n".encode() + content)
        return digest.hexdigest()

    @contextmanager
    def in_use(self, definition: Definition) -> Iterator[int]:
        """Update the tree for this kernel, and yield a shared lock that keeps it unchanged."""
        with ExitStack() as held:
            with self._preparing:
                lock = held.enter_context(self._locks.shared(SOURCE_LOCK))
                while self._is_stale(lambda name: _can_change(name, definition)):
                    held.close()
                    self._install()
                    lock = held.enter_context(self._locks.shared(SOURCE_LOCK))
                if definition.tree.user_mode:
                    with self._locks.exclusive("user-mode-source"):
                        native_sources.install(self._workspace.source)
            yield lock

    def update(self) -> None:
        """Install the overlay's changes, also those that no kernel needs, such as a selftest's."""
        if self._is_stale(lambda _: True):
            self._install()

    def _install(self) -> None:
        with self._locks.exclusive(SOURCE_LOCK):
            self._unpack()
            install(self._workspace.source)

    def _is_stale(self, matters: Callable[[str], bool]) -> bool:
        if not self._is_unpacked():
            return True
        tree = self._workspace.source
        return any(map(matters, plan_install(tree, overlay_for(tree, OVERLAY)).changes))

    def _choose_origin(self) -> Path:
        source = self._workspace.source
        if not self._workspace.linux:
            return Path(self._read(_ORIGIN) or DEBIAN_TARBALL)
        chosen = self._workspace.linux.expanduser().resolve()
        if chosen.is_relative_to(source.resolve()) or chosen == self._workspace.root.resolve():
            raise PibeError(f"{chosen} is where the build works; set PIBE_BUILD to another place")
        if self._is_users_own():
            raise PibeError(f"{source} is a tree of your own, which would be lost; move it away")
        return chosen

    def _read(self, name: str) -> str:
        path = self._workspace.source / name
        return os.fsdecode(path.read_bytes()) if path.exists() else ""

    def _note_origin(self, top: Path) -> None:
        write_if_changed(top / _ORIGIN, bytes(self._origin))

    def _is_users_own(self) -> bool:
        return self._workspace.source.exists() and not self._read(_STAMP)

    def _is_unpacked(self) -> bool:
        return self._is_users_own() or self._read(_STAMP) == self._identity

    def _unpack(self) -> None:
        """Make a new copy. The old one and its objects stay until PIBE installs in the new."""
        if self._is_unpacked():
            return
        partial = self._workspace.source.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        verb = "Copying" if self._origin.is_dir() else "Unpacking"
        try:
            with self._steps.step(f"{verb} {self._origin}"):
                self._replace_source(origin.copy(self._origin, self._workspace.root, partial))
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def _replace_source(self, top: Path) -> None:
        source = self._workspace.source
        try:
            install(top)
        except PibeError as error:
            raise PibeError(str(error).replace(str(top), str(self._origin))) from None
        (top / _STAMP).write_text(self._identity)
        self._note_origin(top)

        if self._origin.is_dir() and self._read(_ORIGIN) == str(self._origin):
            origin.carry_over_times(source, top)
        else:
            # The new files may be older than the objects, and make would not notice them.
            shutil.rmtree(self._workspace.objects, ignore_errors=True)
        if source.exists():
            # Rename it first, so that an interruption cannot leave half a tree that looks whole.
            discarded = source.with_suffix(".old")
            shutil.rmtree(discarded, ignore_errors=True)
            shutil.rmtree(source.rename(discarded))
        top.rename(source)
