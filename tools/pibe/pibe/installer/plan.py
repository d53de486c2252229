# SPDX-License-Identifier: GPL-2.0
"""Work out what must change in a tree. Every refusal is here, and nothing here writes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PurePosixPath

from pibe.installer import assumptions, edits, hooks, layout
from pibe.installer.layout import File, Layer
from pibe.installer.manifest import Hooked, Manifest, digest
from pibe.installer.table import Assumption, Entry, Feature, Misfit, Table
from pibe.installer.tokens import Code, parse
from pibe.support.errors import PibeError


@dataclass
class Plan:
    record: str
    old: Manifest
    new: Manifest = field(default_factory=Manifest)
    changes: dict[str, File | None] = field(default_factory=dict)  # None deletes the file
    kept_edits: list[str] = field(default_factory=list)


def plan_install(tree: Path, layer: Layer) -> Plan:
    plan = _start(tree, layer.record)
    _plan_directories(plan, tree, layer.files)
    _plan_added_files(plan, tree, layer.files)
    try:
        _check_assumptions(plan, tree, layer.table, _plan_hooks(plan, tree, layer.table))
    except Misfit as misfit:
        raise _refusal(tree, layer.table, misfit) from None
    return plan


def plan_removal(tree: Path) -> Plan:
    plan = _start(tree, layout.RECORD)
    if plan.old != Manifest():
        _plan_added_files(plan, tree, {})
        _plan_hooks(plan, tree, Table())
        _plan_build_products(plan, tree)
    return plan


def _start(tree: Path, record: str) -> Plan:
    if (tree / "Kconfig.pibe").exists() and not (tree / layout.RECORD).exists():
        raise PibeError(
            f"{tree / 'Kconfig.pibe'} exists, but not {layout.RECORD}, the record of how PIBE was "
            "put there; restore that file, or use a fresh tree"
        )
    return Plan(record, Manifest.load(tree / record))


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


def _plan_hooks(plan: Plan, tree: Path, table: Table) -> dict[str, str]:
    """Return the new text of each stock file that has hooks, or had them."""
    wanted = [hook for hook in table.hooks if _applies(plan, tree, hook)]
    still_there = {name for name in plan.old.patched if _read(tree, name)}
    texts = {}
    for name in sorted({hook.file for hook in wanted} | still_there):
        own = [hook for hook in wanted if hook.file == name]
        texts[name], made = hooks.apply(_stock(plan, tree, name), own)
        content = texts[name].encode("latin-1")
        if made:
            plan.new.patched[name] = [Hooked(digest(content), made)]
        if (current := _read(tree, name)) and content != current.content:
            plan.changes[name] = File(content, current.mode)
    return texts


def _check_assumptions(plan: Plan, tree: Path, table: Table, hooked: Mapping[str, str]) -> None:
    @cache
    def texts(place: str) -> dict[str, str]:
        if not (tree / place).exists():
            raise _missing(tree / place)
        paths = sorted((tree / place).rglob("*.[chS]")) if place.endswith("/") else [tree / place]
        names = {path.relative_to(tree).as_posix(): path for path in paths if path.is_file()}
        return {
            name: hooked.get(name) or path.read_bytes().decode("latin-1")
            for name, path in names.items()
            if name not in plan.old.added
        }

    for assumption in table.assumptions:
        if _applies(plan, tree, assumption):
            assumptions.check(assumption, texts(assumption.file))


def _applies(plan: Plan, tree: Path, entry: Entry) -> bool:
    def has(feature: Feature) -> bool:
        exists = (tree / feature.file).exists()
        return exists and bool(_stock(plan, tree, feature.file).find(feature.has))

    return (not entry.only_if or has(entry.only_if)) and not (entry.unless and has(entry.unless))


def _refusal(tree: Path, table: Table, misfit: Misfit) -> PibeError:
    entry, version = misfit.entry, layout.kernel_version(tree)
    if isinstance(entry, Assumption):
        fault = f"assumption {entry.name} does not hold: PIBE assumes that {entry.that}, but"
    else:
        fault = f"hook {entry.name} does not fit:"
    remedy = f"adapt PIBE and its entry in {entry.source.resolve()}"
    if version in table.releases:
        remedy = f"PIBE fits Linux {version} as released, so undo this tree's change, or {remedy}"
    elif table.releases:
        remedy = f"use a release that PIBE fits ({', '.join(table.releases)}), or {remedy}"
    return PibeError(f"{tree} is Linux {version}, where {fault} {misfit}; {remedy}")


def _stock(plan: Plan, tree: Path, name: str) -> Code:
    file = _read(tree, name)
    if not file:
        raise _missing(tree / name)
    return parse(name, _without_hooks(tree / name, file.content, plan.old.patched.get(name, [])))


def _without_hooks(path: Path, content: bytes, versions: Sequence[Hooked]) -> str:
    """Take the installed hooks out of a file, and keep whatever else was changed in it."""
    # Latin-1 takes any bytes to text and back.
    text = content.decode("latin-1")
    for version in [each for each in versions if each.digest == digest(content)][:1] or versions:
        text = edits.undo(str(path), text, version.edits)
    return text


def _plan_build_products(plan: Plan, tree: Path) -> None:
    """Plan to remove what builds made for PIBE, since "make clean" will no longer find it."""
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


def _missing(path: Path) -> PibeError:
    return PibeError(f"{path} is missing; use a complete kernel source tree")


def _foreign(path: Path) -> PibeError:
    return PibeError(f"{path} exists, and pibe install did not put it there; move it away")
