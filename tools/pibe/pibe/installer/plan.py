# SPDX-License-Identifier: GPL-2.0
"""Work out what must change in a tree. Every refusal is here, and nothing here writes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PurePosixPath

from pibe.errors import PibeError
from pibe.installer import edits, hooks, layout
from pibe.installer.layout import File, Layer
from pibe.installer.manifest import Hooked, Manifest, digest
from pibe.installer.table import Feature, Table
from pibe.installer.tokens import Code


@dataclass
class Plan:
    record: str
    old: Manifest
    new: Manifest = field(default_factory=Manifest)
    changes: dict[str, File | None] = field(default_factory=dict)  # None deletes the file
    kept_edits: list[str] = field(default_factory=list)


def plan_install(tree: Path, layer: Layer) -> Plan:
    plan = Plan(layer.record, Manifest.load(tree / layer.record))
    _plan_directories(plan, tree, layer.files)
    _plan_added_files(plan, tree, layer.files)
    try:
        _plan_patched_files(plan, tree, layer.table)
    except hooks.Misfit as misfit:
        raise PibeError(f"{tree} is Linux {layout.kernel_version(tree)}, where {misfit}") from None
    return plan


def plan_removal(tree: Path) -> Plan:
    plan = Plan(layout.RECORD, Manifest.load(tree / layout.RECORD))
    if plan.old != Manifest():
        _plan_added_files(plan, tree, {})
        _plan_patched_files(plan, tree, Table())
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
            plan.new.added[name] = [digest(wanted.content)]
        if current == wanted:
            continue
        if not current or digest(current.content) in known:
            plan.changes[name] = wanted
        elif wanted and digest(wanted.content) in known:
            plan.kept_edits.append(name)
        elif not wanted or current.content != wanted.content:
            raise PibeError(
                f"{tree / name} has an edit that would be lost; move the file away and try again"
            )


def _plan_patched_files(plan: Plan, tree: Path, table: Table) -> None:
    @cache
    def stock(name: str) -> Code:
        file = _read(tree, name)
        if not file:
            raise PibeError(f"{tree / name} is missing; use a complete kernel source tree")
        return Code(name, _without_hooks(tree / name, file.content, plan.old.patched.get(name, [])))

    def has(feature: Feature) -> bool:
        code = stock(feature.file)
        return bool(code.find(feature.has, code.whole))

    wanted = [hook for hook in table.hooks if not hook.only_if or has(hook.only_if)]
    still_there = {name for name in plan.old.patched if _read(tree, name)}
    for name in sorted({hook.file for hook in wanted} | still_there):
        text, made = hooks.apply(stock(name), [hook for hook in wanted if hook.file == name])
        content = text.encode("latin-1")
        if made:
            plan.new.patched[name] = [Hooked(digest(content), made)]
        if (current := _read(tree, name)) and content != current.content:
            plan.changes[name] = File(content, current.mode)


def _without_hooks(path: Path, content: bytes, versions: Sequence[Hooked]) -> str:
    """Take the installed hooks out of a file, and keep whatever else was changed in it."""
    # Latin-1 takes any bytes to text and back.
    text = content.decode("latin-1")
    for version in [each for each in versions if each.digest == digest(content)][:1] or versions:
        text = edits.undo(str(path), text, version.edits)
    return text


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


def _foreign(path: Path) -> PibeError:
    return PibeError(f"{path} exists, and pibe install did not put it there; move it away")
