# SPDX-License-Identifier: GPL-2.0
"""The record, kept in the kernel tree, of what the installer did there."""

import json
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import NamedTuple, Self, TypeVar

from pibe.errors import PibeError
from pibe_kbuild.atomic import write_if_changed

NAME = ".pibe-install.json"
_FORMAT = 1
_Version = TypeVar("_Version")


class Hooked(NamedTuple):
    """A stock file without and with the patches."""

    before: bytes
    after: bytes


@dataclass
class Manifest:
    """Each file has one version; while an install is under way it has several, newest first."""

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

    def save(self, tree: Path) -> None:
        if self == Manifest():
            (tree / NAME).unlink(missing_ok=True)
            return
        document = {
            "format": _FORMAT,
            "added": self.added,
            "directories": sorted(self.directories),
            # Latin-1 takes any bytes through JSON unchanged.
            "patched": {
                name: [[content.decode("latin-1") for content in pair] for pair in versions]
                for name, versions in self.patched.items()
            },
        }
        write_if_changed(tree / NAME, json.dumps(document, indent=1, sort_keys=True).encode())

    @classmethod
    def load(cls, tree: Path) -> Self:
        path = tree / NAME
        if not path.exists():
            return cls()
        try:
            document = json.loads(path.read_bytes())
            if document["format"] > _FORMAT:
                raise PibeError(f"{path} was written by a newer pibe; upgrade pibe")
            return cls(
                {_inside(name): list(digests) for name, digests in document["added"].items()},
                {
                    _inside(name): [
                        Hooked(*(text.encode("latin-1") for text in pair)) for pair in versions
                    ]
                    for name, versions in document["patched"].items()
                },
                set(map(_inside, document["directories"])),
            )
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise PibeError(
                f"{path} is damaged ({error}); restore it, or use a fresh tree"
            ) from None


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
