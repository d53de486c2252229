# SPDX-License-Identifier: GPL-2.0
"""Create and edit small trees of files, and find out what an action did to them."""

import os
import subprocess

import pytest

from pibe.support.errors import PibeError


def put(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def snapshot(root):
    return {
        path.relative_to(root).as_posix(): (
            path.lstat().st_mode,
            path.is_file() and path.read_bytes(),
        )
        for path in root.rglob("*")
    }


def apply_patch(patch, tree):
    """Apply a patch as strictly as rpm and dpkg-source do."""
    command = ["patch", "-p1", "--fuzz=0", "--no-backup-if-mismatch", "--batch", "--silent"]
    subprocess.run(command, input=patch, cwd=tree, check=True)


def touched_by(action, tree):
    """Return the files and directories that `action` creates or writes to."""
    for path in [tree, *tree.rglob("*")]:
        os.utime(path, (0, 0), follow_symlinks=False)
    action(tree)
    return {path for path in [tree, *tree.rglob("*")] if path.lstat().st_mtime}


def assert_refused(action, tree, cause):
    def refused(tree):
        with pytest.raises(PibeError, match=cause):
            action(tree)

    assert not touched_by(refused, tree)
