# SPDX-License-Identifier: GPL-2.0
"""Build data/explained and data/traceable as "make pibe-optimize" would, with the real tools."""

import re
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

from pibe.support.programs import require, run
from support.paths import DATA

_FLAGS = [
    *("-O2", "-mcmodel=kernel", "-fno-pic", "-fno-stack-protector", "-fcf-protection=none"),
    *("-fno-asynchronous-unwind-tables", "-mfunction-return=thunk-extern"),
    *("-mretpoline-external-thunk", "-gline-tables-only", "-fdebug-info-for-profiling"),
    # Leave all inlining to the plugin.
    *("-flto", "-mllvm", "-inline-threshold=-100000"),
]
_EDGES = """\
1000 init/main.c:start_kernel init/main.c:leaf 2 direct
900 init/main.c:start_kernel fs/dir.c:shared 5 direct
700 init/main.c:start_kernel fs/dir.c:hot_target 6 indirect
200 init/main.c:start_kernel fs/dir.c:odd_target 6 indirect
100 init/main.c:start_kernel module/module.c:module_entry 6 indirect
600 init/main.c:start_kernel init/main.c:forwarder 7 direct
500 init/main.c:start_kernel fs/dir.c:whole 8 direct
400 init/main.c:start_kernel init/main.c:alone 9 direct
300 init/main.c:start_kernel clear_bhb_loop 10 direct
1000 init/main.c:leaf fs/dir.c:shared 2>explained.h:wrapper:2 direct
600 init/main.c:forwarder fs/dir.c:far 2 direct
400 init/main.c:alone fs/dir.c:shared 2 direct
400 init/main.c:alone fs/dir.c:hot_target 3 indirect
50 fs/dir.c:fs_entry fs/dir.c:twin 2 direct
100 module/module.c:module_entry module/module.c:module_helper 2 direct
100 module/module.c:module_entry shared 3 direct
"""
_TRACEABLE_EDGES = """\
1000 init/main.c:start_kernel fs/dir.c:outer 2 direct
1000 init/main.c:start_kernel fs/dir.c:empty 3 direct
1000 init/main.c:start_kernel fs/dir.c:target 4 indirect
1000 init/main.c:start_kernel fs/dir.c:fs_entry 5 direct
1000 init/main.c:start_kernel mm/dir.c:mm_entry 6 direct
1000 fs/dir.c:outer mm/dir.c:inner 3 direct
1000 mm/dir.c:inner mm/dir.c:shared 2 direct
1000 fs/dir.c:fs_entry fs/dir.c:twin 2 direct
1000 fs/dir.c:fs_entry traceable.h:in_header 3 direct
1000 fs/dir.c:fs_entry fs/dir.c:split 4 direct
1000 fs/dir.c:split mm/dir.c:shared 0 direct
1000 mm/dir.c:mm_entry mm/dir.c:twin 2 direct
1000 mm/dir.c:mm_entry traceable.h:in_header 3 direct
1000 mm/dir.c:mm_entry mm/dir.c:split 4 direct
1000 mm/dir.c:split mm/dir.c:shared 0 direct
1000 mm/dir.c:twin mm/dir.c:shared 2 direct
100 module/first.c:first_entry module/first.c:twin 2 direct
100 module/first.c:first_entry module/second.c:second_entry 3 direct
100 module/second.c:second_entry module/second.c:twin 2 direct
100 module/second.c:twin shared 2 direct
"""


class Program(NamedTuple):
    sources: Path
    edges: str
    vmlinux: list[str]
    module: list[str]

    @property
    def profile(self):
        return "# pibe-profile 1\n" + self.edges.replace(" ", "\t")


_FILES = ["init/main.c", "fs/dir.c", "mm/dir.c"]
EXPLAINED = Program(DATA / "explained", _EDGES, [*_FILES, "arch/entry.S"], ["module/module.c"])
TRACEABLE = Program(
    DATA / "traceable", _TRACEABLE_EDGES, _FILES, ["module/first.c", "module/second.c"]
)


@pytest.fixture(scope="session")
def link_tools(kernel, workspace, tmp_path_factory):
    """A directory with the plugin and objtool that made the demo's kernel."""
    directory = tmp_path_factory.mktemp("link-tools")
    kernel("pibe")
    for tool in ("scripts/pibe/pibe.so", "tools/objtool/objtool"):
        shutil.copy(workspace.objects / "thunks" / tool, directory)
    return directory


@pytest.fixture(scope="session")
def explained(link_tools, tmp_path_factory):
    return build(link_tools, tmp_path_factory.mktemp("explained"))


@pytest.fixture(scope="session")
def traceable(link_tools, tmp_path_factory):
    return build(link_tools, tmp_path_factory.mktemp("traceable"), program=TRACEABLE)


def build(tools, directory, vmlinux_flags=("-pibe-switches",), program=EXPLAINED):
    clang, lld = require("clang", "clang-22"), require("ld.lld", "lld-22")
    (directory / "profile").write_text(program.profile)
    (directory / "module").mkdir()
    (directory / "modules.order").write_text("module/extra.o\n")

    def compiled(file):
        output = f"{file.parent.name}-{file.name}"
        run([clang, *_FLAGS, f"-I{program.sources}", "-c", file, "-o", output], cwd=directory)
        return output

    def optimise(target, files, *flags):
        record = target.with_name(f".{target.name}.pibe-decisions")
        flags = (
            *(
                f"-pibe-root={program.sources}",
                "-pibe-profile=profile",
                f"-pibe-decisions={record}",
            ),
            *("-pibe-unseen=0", "-pibe-keep-whole=whole", "-pibe-no-optimize=alone", *flags),
        )
        link = [
            lld,
            "-r",
            f"--load-pass-plugin={tools}/pibe.so",
            "--mllvm=-inline-threshold=-100000",
        ]
        if program is TRACEABLE:
            flags += ("-pibe-traceable", "-pibe-live-patches")
            link += ("--lto-O0", "--lto-CGO2")
        objects = [compiled(program.sources / file) for file in files]
        run(["env", f"PIBE_FLAGS={' '.join(flags)}", *link, *objects, "-o", target], cwd=directory)
        if program is TRACEABLE:
            _restore_names(directory / target)

    optimise(Path("module/extra.ko"), program.module)
    optimise(Path("vmlinux.o"), program.vmlinux, "-pibe-vmlinux", *vmlinux_flags)
    objtool = [tools / "objtool", "--link", "vmlinux.o"]
    run([*objtool, "--rethunk", "--retpoline"], cwd=directory)
    checked = run([*objtool, "--pibe", "--stats"], cwd=directory)
    (directory / ".vmlinux.o.pibe-check").write_text(checked)
    script, thunks = (EXPLAINED.sources / name for name in ("vmlinux.lds", "arch/thunks.S"))
    final = ["-T", script, "vmlinux.o", compiled(thunks)]
    run([lld, *final, "-e", "start_kernel", "-o", "vmlinux"], cwd=directory)
    return directory


def _restore_names(path):
    """Take LTO's suffixes off, as Makefile.link does."""
    symbols = run([require("llvm-nm", "llvm-22"), "--just-symbol-name", path])
    numbered = re.findall(r"^(\w+)(\.[0-9]+)(.*)", symbols, re.MULTILINE)
    changes = (f"--redefine-sym={name}{n}{rest}={name}{rest}" for name, n, rest in numbered)
    run([require("llvm-objcopy", "llvm-22"), *changes, path])
