# SPDX-License-Identifier: GPL-2.0
"""Test "pibe install" on a small stand-in for a kernel tree."""

import gzip
import itertools
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from pibe.cli import main
from pibe.install import as_patch, install, remove
from pibe.installer import layout
from support.file_trees import apply_patch, assert_refused, edit, put, snapshot, touched_by

MAKEFILE = "VERSION = 6\nPATCHLEVEL = 12\n" + "".join(f"line {n}\n" for n in range(30))
STOCK = {
    "Makefile": MAKEFILE,
    "Kconfig": "source a\n",
    "kernel/Makefile": "obj-y = fork.o\n",
    "scripts/link.sh": "ld\n",
    "tools/objtool/Build": "",
}
TABLE = "scripts/pibe/hooks/6.12/all.toml"
HOOK = {"file": "Makefile", "after": "line 9", "text": "pibe hook"}


def table_of(**hooks):
    return "".join(
        f"hook.{name}.{key} = {json.dumps(value)}\n"
        for name, fields in hooks.items()
        for key, value in fields.items()
    )


@pytest.fixture
def tree(tmp_path):
    root = tmp_path / "my linux"
    put(root, STOCK)
    (root / "scripts/link.sh").chmod(0o750)
    return root


@pytest.fixture
def overlay(tmp_path, monkeypatch):
    root = tmp_path / "overlay"
    hooks = table_of(nine=HOOK, link={"file": "scripts/link.sh", "replace": "ld", "text": "lld"})
    sources = [
        "Kconfig.pibe",
        "kernel/pibe/a.c",
        "kernel/pibe/b.c",
        "scripts/pibe/objtool/check.c",
        "scripts/pibe/plugin/test/left-out.ll",
        "scripts/pibe/pibe_kbuild/__pycache__/left-out.pyc",
        "scripts/pibe/pibe_kbuild/m.py",
        "selftests/pibe/counts.c",
        "selftests/pibe/run.sh",
    ]
    put(root, {TABLE: hooks} | {name: f"{name}\n" for name in sources})
    (root / "selftests/pibe/run.sh").chmod(0o755)
    monkeypatch.setattr("pibe.support.paths.OVERLAY", root)
    return root


def upgrade(overlay):
    hooks = table_of(
        nine=HOOK, end={"file": "Makefile", "text": "end"}, b={"file": "Kconfig", "text": "b"}
    )
    put(overlay, {TABLE: hooks, "kernel/pibe/a.c": "2\n", "arch/x86/pibe/new.c": "\n"})
    shutil.rmtree(overlay / "selftests")


def test_install_places_files_and_patches(tree, overlay):
    install(tree)
    files = {name for name, (_, content) in snapshot(tree).items() if content is not False}
    assert files - STOCK.keys() == {
        layout.RECORD,
        "Kconfig.pibe",
        "kernel/pibe/a.c",
        "kernel/pibe/b.c",
        "scripts/pibe/pibe_kbuild/m.py",
        "tools/objtool/pibe/check.c",
        "tools/testing/selftests/pibe/counts.c",
        "tools/testing/selftests/pibe/run.sh",
    }
    assert "line 9\npibe hook\n" in (tree / "Makefile").read_text()
    assert snapshot(tree)["scripts/link.sh"] == (0o100750, b"lld\n")
    assert snapshot(tree)["tools/testing/selftests/pibe/run.sh"][0] == 0o100755
    assert not touched_by(install, tree)


def test_upgrade_touches_only_what_changed_and_equals_a_fresh_install(tree, overlay, tmp_path):
    fresh = shutil.copytree(tree, tmp_path / "fresh")
    install(tree)
    upgrade(overlay)
    touched = {str(path.relative_to(tree)) for path in touched_by(install, tree) if path.is_file()}
    patched = {"Makefile", "Kconfig", "scripts/link.sh"}
    assert touched == patched | {layout.RECORD, "kernel/pibe/a.c", "arch/x86/pibe/new.c"}
    install(fresh)
    assert snapshot(tree) == snapshot(fresh)


def test_change_of_mode_keeps_the_modification_time(tree, overlay):
    install(tree)
    (overlay / "kernel/pibe/a.c").chmod(0o755)
    assert not touched_by(install, tree)
    assert os.access(tree / "kernel/pibe/a.c", os.X_OK)


def test_remove_restores_the_tree_after_an_in_tree_build(tree, overlay):
    stock = snapshot(tree)
    install(tree)
    products = [
        ".vmlinux.o.pibe-plan",
        "kernel/pibe/a.o",
        "kernel/pibe/.a.o.cmd",
        "kernel/pibe/built-in.a",
        "scripts/pibe/profile.txt",
        "scripts/pibe/pibe_kbuild/__pycache__/m.cpython-311.pyc",
        "tools/testing/selftests/pibe/counts",
    ]
    put(tree, dict.fromkeys(products, "built"))
    remove(tree)
    assert snapshot(tree) == stock
    assert not touched_by(remove, tree)


def replace_with_link(path):
    path.symlink_to(path.rename(path.with_name("elsewhere")))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda tree: (tree / "Kconfig").unlink(), "not a kernel source tree"),
        (lambda tree: edit(tree / "Makefile", "= 12", "= 1"), r"Linux 6\.1, .*use Linux 6\.12"),
        (lambda tree: put(tree, {"scripts/link.sh": "x\n"}), "hook link does not fit"),
        (lambda tree: (tree / "scripts/link.sh").unlink(), "link.sh is missing"),
        (lambda tree: put(tree, {"Kconfig.pibe": ""}), "Kconfig.pibe exists"),
        (lambda tree: put(tree, {"kernel/pibe/mine.c": ""}), "kernel/pibe exists"),
        (lambda tree: put(tree, {"tools/testing": ""}), "tools/testing exists"),
        (lambda tree: replace_with_link(tree / "kernel"), "kernel is a symbolic link"),
        (lambda tree: replace_with_link(tree / "Makefile"), "Makefile is a symbolic link"),
        (lambda tree: put(tree, {layout.RECORD: "{"}), "damaged"),
        (lambda tree: put(tree, {layout.RECORD: '{"format": 3}'}), "newer pibe"),
        (lambda tree: put(tree, {layout.RECORD: '{"format":1,"added":{"../a":[]}}'}), "inside"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_tree_that_does_not_fit_is_refused_untouched(tree, overlay, spoil, cause):
    spoil(tree)
    assert_refused(install, tree, cause)


def test_edit_to_a_patched_file_survives_upgrade_and_removal(tree, overlay):
    install(tree)
    edit(tree / "Makefile", "line 20", "mine")
    assert tree / "Makefile" not in touched_by(install, tree)
    edit(tree / "Makefile", "line 18", "mine too")
    upgrade(overlay)
    install(tree)
    assert (tree / "Makefile").read_text().endswith("end\n")
    edit(tree / "Makefile", "line 7", "near")
    remove(tree)
    edited = MAKEFILE.replace("line 20", "mine").replace("line 18", "mine too")
    assert (tree / "Makefile").read_text() == edited.replace("line 7", "near")


def test_hooks_return_to_a_file_that_a_kernel_update_replaced(tree, overlay):
    install(tree)
    put(tree, {"Makefile": MAKEFILE + "newer\n"})
    install(tree)
    assert (tree / "Makefile").read_text().count("hook") == 1
    remove(tree)
    assert (tree / "Makefile").read_text() == MAKEFILE + "newer\n"


@pytest.mark.parametrize("action", [install, remove])
def test_edit_to_a_hook_is_refused(tree, overlay, action):
    install(tree)
    edit(tree / "Makefile", "pibe hook", "my pibe hook")
    assert_refused(action, tree, "Makefile has an edit")


def test_edit_to_an_overlay_file_is_kept_or_refused(tree, overlay, capsys):
    install(tree)
    put(tree, {"kernel/pibe/a.c": "mine\n"})
    assert not touched_by(install, tree)
    assert "a.c differs" in capsys.readouterr().err
    assert_refused(remove, tree, "a.c has an edit")
    upgrade(overlay)
    assert_refused(install, tree, "a.c has an edit")
    (tree / "kernel/pibe/a.c").rename(tree / "saved.c")
    install(tree)
    assert (tree / "kernel/pibe/a.c").read_text() == "2\n"


def test_remove_refuses_to_take_a_users_file_along(tree, overlay):
    install(tree)
    put(tree, {"kernel/pibe/notes.txt": "mine"})
    assert_refused(remove, tree, "notes.txt .* would be lost")


@pytest.mark.parametrize(
    ("sublevel", "remedy"),
    [
        (7, r"PIBE fits Linux 6\.12\.7 as released, so undo this tree's change, or adapt"),
        (9, r"use a release that PIBE fits \(6\.12\.7, 6\.12\.8\), or adapt"),
    ],
)
def test_a_refusal_names_the_hook_the_version_and_a_remedy(tree, overlay, sublevel, remedy):
    edit(overlay / TABLE, "hook.nine.file", 'releases = ["6.12.7", "6.12.8"]\nhook.nine.file')
    edit(tree / "Makefile", "line 9", f"SUBLEVEL = {sublevel}\nEXTRAVERSION =")
    fault = rf"is Linux 6\.12\.{sublevel}, where hook nine does not fit: Makefile has no `line 9`"
    assert_refused(install, tree, f"{fault}; {remedy} .*{TABLE}")


def test_a_hook_for_a_feature_is_required_where_the_tree_has_it(tree, overlay):
    feature = '{ file = "Kconfig", has = "source new" }'
    hooks = table_of(new=HOOK | {"after": "line 99"}, old=HOOK | {"text": "pibe old"})
    put(overlay, {TABLE: f"{hooks}hook.new.only_if = {feature}\nhook.old.unless = {feature}\n"})
    install(tree)
    assert (tree / "Makefile").read_text() == MAKEFILE.replace("line 10", "pibe old\nline 10")
    put(tree, {"Kconfig": "source new\n"})
    assert_refused(install, tree, "hook new does not fit")
    edit(tree / "Makefile", "line 20", "line 99")
    install(tree)
    assert (tree / "Makefile").read_text() == MAKEFILE.replace("line 20", "line 99\npibe hook")


def test_a_broken_assumption_stops_an_upgrade_but_no_removal(tree, overlay):
    rule = '[assumption.first]\nthat = "x"\nfile = "Makefile"\nin_order = ["line 2", "pibe hook"]'
    put(overlay, {TABLE.replace("all", "assumptions/all"): rule})
    install(tree)
    edit(tree / "Makefile", "line 2\n", "")
    edit(tree / "Makefile", "line 20", "line 2")
    assert_refused(install, tree, r"assumption first .* `pibe hook` before `line 2`")
    remove(tree)
    assert "pibe" not in (tree / "Makefile").read_text()


@pytest.mark.parametrize("tool", ["patch", "git"])
def test_the_patch_gives_a_tree_that_is_installed(tree, overlay, tmp_path, tool):
    odd = {"empty.h": "", "unfinished.h": "no newline", "odd.h": "\xe9\f\r\n-- \n"}
    put(overlay / "kernel/pibe", odd)
    (overlay / "kernel/pibe/data.gz").write_bytes(gzip.compress(b"text\n"))
    stock = snapshot(tree)
    assert not touched_by(as_patch, tree)

    patched = shutil.copytree(tree, tmp_path / "patched")
    if tool == "git":
        subprocess.run(["git", "apply"], input=as_patch(tree), cwd=patched, check=True)
        # A patch in Git's format records only whether a file is executable, so restore the full
        # mode.
        (patched / "scripts/link.sh").chmod(0o750)
    else:
        apply_patch(as_patch(tree), patched)
    install(tree)
    assert snapshot(patched) == snapshot(tree)
    assert (patched / "kernel/pibe/data").read_text() == "text\n"
    assert not touched_by(install, patched)
    assert_refused(as_patch, patched, "has PIBE already")
    remove(patched)
    assert snapshot(patched) == stock


def test_the_patch_refuses_a_binary_file(tree, overlay):
    put(overlay, {"kernel/pibe/blob": "\0"})
    assert_refused(as_patch, tree, "blob is binary")


def dies_at_step(step, action, tree):
    """Run `action` in a process that ends, with no clean-up, at its `step`th change to a file."""
    if pid := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert status in (0, 9)
        return status == 9
    steps = itertools.count()

    def mortal(method):
        return lambda *a, **k: os._exit(9) if next(steps) == step else method(*a, **k)

    try:
        for name in ("replace", "unlink", "rmdir"):
            setattr(Path, name, mortal(getattr(Path, name)))
        action(tree)
        os._exit(0)
    finally:
        os._exit(1)


@pytest.mark.parametrize("interrupted", ["install", "upgrade", "remove"])
def test_interruption_at_any_step_is_recoverable(tree, overlay, tmp_path, interrupted):
    stock = snapshot(tree)
    if interrupted != "install":
        install(tree)
        upgrade(overlay)
    finished = shutil.copytree(tree, tmp_path / "finished")
    install(finished)

    for step in itertools.count():
        resumed = shutil.copytree(tree, tmp_path / f"resumed{step}")
        if not dies_at_step(step, remove if interrupted == "remove" else install, resumed):
            break
        abandoned = shutil.copytree(resumed, tmp_path / f"abandoned{step}")
        install(resumed)
        assert snapshot(resumed) == snapshot(finished)
        remove(abandoned)
        assert snapshot(abandoned) == stock
    assert step > 10


def test_command_line(tree, overlay, capsys):
    assert main(["install", "--patch", str(tree)]) == 0
    assert capsys.readouterr() == (as_patch(tree).decode(), "")
    assert main(["install", str(tree)]) == 0
    assert main(["install", str(tree), "--remove"]) == 0
    assert main(["install", str(tree / "absent")]) == 1
    out, err = capsys.readouterr()
    assert "PIBE installed" in out and "PIBE removed" in out
    assert err.startswith("pibe: error: ") and err.count("\n") == 1


def test_ctrl_c_exits_quietly(tree, monkeypatch, capsys):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(layout, "overlay_for", interrupt)
    assert main(["install", str(tree)]) == 130
    assert capsys.readouterr() == ("", "")
