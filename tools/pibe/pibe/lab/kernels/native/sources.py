# SPDX-License-Identifier: GPL-2.0
"""Install the benchmark's kernel code in a tree. It is not part of the overlay that users get."""

from pathlib import Path

from pibe.installer import table, transaction
from pibe.installer.layout import File, Layer

_FILES = Path(__file__).with_name("um")
_HOOKS = Path(__file__).with_name("um.toml")
_DIRECTORY = "arch/um/pibe"


def _files() -> dict[str, File]:
    paths = [path for path in _FILES.glob("[!.]*[!~]") if path.is_file()]
    return {
        f"{_DIRECTORY}/{path.name}": File(
            path.read_bytes(), 0o755 if path.suffix == ".sh" else 0o644
        )
        for path in paths
    }


def read() -> dict[str, bytes]:
    """Return the content of the benchmark's kernel files and of its table of hooks, by name."""
    files = {name: file.content for name, file in _files().items()}
    return {**files, _HOOKS.name: _HOOKS.read_bytes()}


def install(tree: Path) -> None:
    transaction.install(tree, Layer(_files(), table.load([_HOOKS]), ".pibe-native.json"))
