# SPDX-License-Identifier: GPL-2.0
"""The record, kept in the kernel tree, of what the installer did there."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import NamedTuple, Self, TypeVar

from pibe.installer import edits
from pibe.installer.edits import Edit
from pibe.support.errors import PibeError
from pibe_kbuild.atomic import write_if_changed

_FORMAT = 2
_Version = TypeVar("_Version")


class Hooked(NamedTuple):
    """A stock file with its hooks."""

    digest: str
    edits: tuple[Edit, ...]


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@dataclass
class Manifest:
    """The files that the installer added or changed.

    Each file has one version, or several while an install is under way, with the newest first.
    """

    added: dict[str, list[str]] = field(default_factory=dict)  # SHA-256 digests
    patched: dict[str, list[Hooked]] = field(default_factory=dict)
    directories: set[str] = field(default_factory=set)  # only those that the installer made

    def union(self, older: Self) -> "Manifest":
        """Describe a tree in which each file is as `self` or as `older` says."""
        return Manifest(
            _union(self.added, older.added),
            _union(self.patched, older.patched),
            self.directories | older.directories,
        )

    def save(self, path: Path) -> None:
        if self == Manifest():
            path.unlink(missing_ok=True)
        else:
            write_if_changed(path, self.encode())

    def encode(self) -> bytes:
        document = {
            "format": _FORMAT,
            "added": self.added,
            "directories": sorted(self.directories),
            "patched": self.patched,
        }
        return json.dumps(document, indent=1, sort_keys=True).encode() + b"\n"

    @classmethod
    def load(cls, path: Path) -> Self:
        if not path.exists():
            return cls()
        try:
            document = json.loads(path.read_bytes())
            if document["format"] > _FORMAT:
                raise PibeError(f"{path} was written by a newer pibe; upgrade pibe")
            read_version = _from_copies if document["format"] == 1 else _from_edits
            return cls(
                {_inside(name): list(digests) for name, digests in document["added"].items()},
                {
                    _inside(name): [read_version(*version) for version in versions]
                    for name, versions in document["patched"].items()
                },
                set(map(_inside, document["directories"])),
            )
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise PibeError(
                f"{path} is damaged ({error}); restore it, or use a fresh tree"
            ) from None


def _from_edits(file_digest: str, pairs: list[list[str]]) -> Hooked:
    return Hooked(file_digest, tuple(Edit(*pair) for pair in pairs))


def _from_copies(before: str, after: str) -> Hooked:
    """Convert an entry of format 1, which holds the whole file without and with the hooks."""
    return Hooked(digest(after.encode("latin-1")), edits.between(before, after))


def _inside(name: str) -> str:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise ValueError(f"{name!r} is not inside the tree")
    return name


def _union(
    newer: dict[str, list[_Version]], older: dict[str, list[_Version]]
) -> dict[str, list[_Version]]:
    return {
        name: list(dict.fromkeys(newer.get(name, []) + older.get(name, [])))
        for name in newer.keys() | older.keys()
    }
