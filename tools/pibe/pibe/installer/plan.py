# SPDX-License-Identifier: GPL-2.0
"""Work out what must change in a tree. Every refusal is here, and nothing here writes."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from pibe.errors import PibeError
from pibe.installer import git, layout
from pibe.installer.layout import File
from pibe.installer.manifest import Hooked, Manifest


@dataclass
class Plan:
    old: Manifest
    new: Manifest = field(default_factory=Manifest)
    changes: dict[str, File | None] = field(default_factory=dict)  # None deletes the file
    kept_edits: list[str] = field(default_factory=list)


def plan_install(tree: Path, overlay: Path) -> Plan:
    series = layout.patch_series(overlay, tree)
    files = layout.overlay_files(overlay)
    plan = Plan(Manifest.load(tree))
    _plan_directories(plan, tree, files)
    _plan_added_files(plan, tree, files)
    _plan_patched_files(plan, tree, series)
    return plan


def plan_removal(tree: Path) -> Plan:
    plan = Plan(Manifest.load(tree))
    if plan.old != Manifest():
        _plan_added_files(plan, tree, {})
        _plan_patched_files(plan, tree, [])
        _plan_build_products(plan, tree)
    elif (tree / "Kconfig.pibe").exists():
        raise PibeError(f"{tree} has no record of how PIBE was put there; use a fresh tree")
    return plan


def _plan_directories(plan: Plan, tree: Path, files: Mapping[str, File]) -> None:
    for directory in sorted({parent for name in files for parent in PurePosixPath(name).parents}):
        path = _locate(tree, str(directory))
        if str(directory) in plan.old.directories or not path.exists():
            plan.new.directories.add(str(directory))
        elif directory.name == "pibe" or not path.is_dir():
            raise _foreign(path)


def _plan_added_files(plan: Plan, tree: Path, files: Mapping[str, File]) -> None:
    for name in sorted(files.keys() | plan.old.added.keys()):
        current, wanted = _read(tree, name), files.get(name)
        known = plan.old.added.get(name, [])
        if current and not known:
            raise _foreign(tree / name)
        if wanted:
            plan.new.added[name] = [_digest(wanted)]
        if current == wanted:
            continue
        if not current or _digest(current) in known:
            plan.changes[name] = wanted
        elif wanted and _digest(wanted) in known:
            plan.kept_edits.append(name)
        elif not wanted or current.content != wanted.content:
            raise PibeError(
                f"{tree / name} has an edit that would be lost; move the file away and try again"
            )


def _plan_patched_files(plan: Plan, tree: Path, series: Sequence[Path]) -> None:
    names = git.patched_names(series)
    current = {}
    for name in sorted(names | plan.old.patched.keys()):
        if file := _read(tree, name):
            current[name] = file
        elif name in names:
            raise PibeError(f"{tree / name} is missing; use a complete kernel source tree")

    before = {
        name: _without_patches(tree / name, file.content, plan.old.patched.get(name, []))
        for name, file in current.items()
    }
    for name, after in git.apply(series, before).items():
        if name in names:
            plan.new.patched[name] = [Hooked(before[name], after)]
        if after != current[name].content:
            plan.changes[name] = File(after, current[name].mode)


def _without_patches(path: Path, content: bytes, versions: Sequence[Hooked]) -> bytes:
    """Take the installed patches out of a file, and keep whatever else was changed in it."""
    for version in versions:
        if content in version:
            return version.before
    for version in versions:
        merged = git.merge(content, base=version.after, theirs=version.before)
        if merged is None:
            raise PibeError(
                f"{path} has an edit in or next to PIBE's lines; undo that edit and try again"
            )
        content = merged
    return content


def _plan_build_products(plan: Plan, tree: Path) -> None:
    """Once the hooks are gone, "make clean" no longer finds these."""
    for directory in sorted(plan.old.directories):
        for path in sorted(_locate(tree, directory).rglob("*")):
            name = path.relative_to(tree).as_posix()
            if name in plan.old.added or (path.is_dir() and not path.is_symlink()):
                continue
            if not layout.is_build_product(name, plan.old.added):
                raise PibeError(
                    f"{path} is in one of PIBE's directories and would be lost; "
                    "move it away and try again"
                )
            plan.changes[name] = None
    for pattern in layout.PRODUCTS_ELSEWHERE:
        for path in tree.glob(pattern):
            plan.changes[path.relative_to(tree).as_posix()] = None


def _locate(tree: Path, name: str) -> Path:
    """Refuse a name that leads through a symbolic link, which may be into another tree."""
    relative = PurePosixPath(name)
    for step in (relative, *relative.parents):
        if step.parts and (tree / step).is_symlink():
            raise PibeError(f"{tree / step} is a symbolic link; replace it with a copy")
    return tree / name


def _read(tree: Path, name: str) -> File | None:
    path = _locate(tree, name)
    if not path.exists():
        return None
    if not path.is_file():
        raise _foreign(path)
    return File(path.read_bytes(), path.stat().st_mode & 0o7777)


def _digest(file: File) -> str:
    return hashlib.sha256(file.content).hexdigest()


def _foreign(path: Path) -> PibeError:
    return PibeError(f"{path} exists, and pibe install did not put it there; move it away")
