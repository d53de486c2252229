# SPDX-License-Identifier: GPL-2.0
"""The source tree: Debian's tarball with the overlay, and a hash of what a kernel takes from it."""

import hashlib
import shutil
import threading

from pibe.bench.native import sources as native_sources
from pibe.errors import PibeError
from pibe.install import install
from pibe.installer.layout import OVERLAY, overlay_files
from pibe.kernels.definitions import TEST_MODULE, Definition
from pibe.kernels.workspace import Workspace
from pibe.programs import require, run
from pibe.progress import Steps

_NEVER_BUILT = ("Documentation/", "tools/testing/")


class Source:
    def __init__(self, workspace: Workspace, steps: Steps) -> None:
        if not workspace.tarball.is_file():
            raise PibeError(f"{workspace.tarball} is missing; install linux-source-6.12")
        self._workspace = workspace
        self._steps = steps
        with workspace.tarball.open("rb") as file:
            self._tarball_hash = hashlib.file_digest(file, "sha256").hexdigest()
        self._files = {name: file.content for name, file in overlay_files(OVERLAY).items()}
        for patch in OVERLAY.glob("scripts/pibe/patches/*/*.patch"):
            self._files[str(patch.relative_to(OVERLAY))] = patch.read_bytes()
        self._lock = threading.Lock()
        self._prepared = False

    def fingerprint(self, definition: Definition) -> str:
        digest = hashlib.sha256(self._tarball_hash.encode())
        files = self._files | (native_sources.read() if definition.tree.user_mode else {})
        for name, content in sorted(files.items()):
            in_test_module = definition.test_module and name.startswith(TEST_MODULE)
            if in_test_module or not name.startswith((*_NEVER_BUILT, *definition.unused)):
                digest.update(f"{name} {len(content)}\n".encode() + content)
        return digest.hexdigest()

    def prepare(self, definition: Definition) -> None:
        """Bring the tree up to date, once, for whichever build needs it first."""
        with self._lock:
            if not self._prepared:
                self._unpack()
                install(self._workspace.source)
                self._prepared = True
            if definition.tree.user_mode:
                native_sources.install(self._workspace.source)

    def _unpack(self) -> None:
        source = self._workspace.source
        stamp = source / ".tarball-sha256"
        # A tree without a stamp is the user's own.
        if source.exists() and (not stamp.exists() or stamp.read_text() == self._tarball_hash):
            return
        with self._steps.step(f"Unpacking {self._workspace.tarball}"):
            partial = source.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            tar = [require("tar", "tar"), "--extract", "--no-same-owner", "--strip-components=1"]
            run([*tar, "--file", self._workspace.tarball], cwd=partial)
            (partial / stamp.name).write_text(self._tarball_hash)
            if source.exists():
                # The new files may be older than the objects, and make would not notice them.
                shutil.rmtree(self._workspace.objects, ignore_errors=True)
                shutil.rmtree(source)
            partial.rename(source)
