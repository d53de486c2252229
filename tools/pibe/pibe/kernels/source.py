# SPDX-License-Identifier: GPL-2.0
"""The source tree: Debian's tarball with the overlay, and a hash of what a kernel takes from it."""

import hashlib
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from pibe.bench.native import sources as native_sources
from pibe.errors import PibeError
from pibe.install import install
from pibe.installer.layout import HOOKS, OVERLAY, overlay_files, overlay_for
from pibe.installer.plan import plan_install
from pibe.kernels.definitions import TEST_MODULE, Definition
from pibe.kernels.locks import Locks
from pibe.kernels.workspace import Workspace
from pibe.programs import require, run
from pibe.progress import Steps

_NEVER_BUILT = ("Documentation/", "tools/testing/")
SOURCE_LOCK = "source"


def _can_change(name: str, definition: Definition) -> bool:
    if name.startswith(TEST_MODULE):
        return definition.test_module
    return not name.startswith((*_NEVER_BUILT, *definition.unused))


class Source:
    def __init__(self, workspace: Workspace, locks: Locks, steps: Steps) -> None:
        if not workspace.tarball.is_file():
            raise PibeError(f"{workspace.tarball} is missing; install linux-source-6.12")
        self._workspace = workspace
        self._locks = locks
        self._steps = steps
        with workspace.tarball.open("rb") as file:
            self._tarball_hash = hashlib.file_digest(file, "sha256").hexdigest()
        self._stamp = workspace.source / ".tarball-sha256"
        self._preparing = threading.Lock()

    def fingerprint(self, definition: Definition) -> str:
        files = {name: file.content for name, file in overlay_files(OVERLAY).items()}
        for table in OVERLAY.glob(f"{HOOKS}/*/*.toml"):
            files[str(table.relative_to(OVERLAY))] = table.read_bytes()
        if definition.tree.user_mode:
            files |= native_sources.read()
        digest = hashlib.sha256(self._tarball_hash.encode())
        for name, content in sorted(files.items()):
            if _can_change(name, definition):
                digest.update(f"{name} {len(content)}\n".encode() + content)
        return digest.hexdigest()

    @contextmanager
    def in_use(self, definition: Definition) -> Iterator[int]:
        """Yield a lock that keeps the tree as this kernel needs it. Builds share that lock."""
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

    def _is_unpacked(self) -> bool:
        if self._stamp.exists():
            return self._stamp.read_text() == self._tarball_hash
        # A tree without a stamp is the user's own.
        return self._workspace.source.exists()

    def _unpack(self) -> None:
        if self._is_unpacked():
            return
        source = self._workspace.source
        with self._steps.step(f"Unpacking {self._workspace.tarball}"):
            partial = source.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            tar = [require("tar", "tar"), "--extract", "--no-same-owner", "--strip-components=1"]
            run([*tar, "--file", self._workspace.tarball], cwd=partial)
            (partial / self._stamp.name).write_text(self._tarball_hash)
            if source.exists():
                # The new files may be older than the objects, and make would not notice them.
                shutil.rmtree(self._workspace.objects, ignore_errors=True)
                shutil.rmtree(source)
            partial.rename(source)
