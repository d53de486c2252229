# SPDX-License-Identifier: GPL-2.0
"""Build data/explained as "make pibe-optimize" would, with the real plugin and objtool."""

import shutil
from pathlib import Path

import pytest

from pibe.support.programs import require, run
from support.paths import DATA

SOURCES = DATA / "explained"
_FLAGS = [
    *("-O2", "-mcmodel=kernel", "-fno-pic", "-fno-stack-protector", "-fcf-protection=none"),
    *("-fno-asynchronous-unwind-tables", "-mfunction-return=thunk-extern"),
    *("-mretpoline-external-thunk", "-gline-tables-only", "-fdebug-info-for-profiling"),
    # Leave all inlining to the plugin.
    *("-flto", "-mllvm", "-inline-threshold=-100000", f"-I{SOURCES}"),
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
PROFILE = "# pibe-profile 1\n" + _EDGES.replace(" ", "\t")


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


def build(tools, directory, vmlinux_flags=("-pibe-switches",)):
    clang, lld = require("clang", "clang-22"), require("ld.lld", "lld-22")
    (directory / "profile").write_text(PROFILE)
    (directory / "module").mkdir()
    (directory / "modules.order").write_text("module/extra.o\n")

    def compiled(file):
        run([clang, *_FLAGS, "-c", SOURCES / file, "-o", file.replace("/", "-")], cwd=directory)
        return file.replace("/", "-")

    def optimise(target, files, *flags):
        record = target.with_name(f".{target.name}.pibe-decisions")
        flags = (
            *(f"-pibe-root={SOURCES}", "-pibe-profile=profile", f"-pibe-decisions={record}"),
            *("-pibe-unseen=0", "-pibe-keep-whole=whole", "-pibe-no-optimize=alone", *flags),
        )
        link = [
            lld,
            "-r",
            f"--load-pass-plugin={tools}/pibe.so",
            "--mllvm=-inline-threshold=-100000",
        ]
        command = ["env", f"PIBE_FLAGS={' '.join(flags)}", *link, *map(compiled, files)]
        run([*command, "-o", target], cwd=directory)

    optimise(Path("module/extra.ko"), ["module/module.c"])
    files = ["init/main.c", "fs/dir.c", "mm/dir.c", "arch/entry.S"]
    optimise(Path("vmlinux.o"), files, "-pibe-vmlinux", *vmlinux_flags)
    objtool = [tools / "objtool", "--link", "vmlinux.o"]
    run([*objtool, "--rethunk", "--retpoline"], cwd=directory)
    checked = run([*objtool, "--pibe", "--stats"], cwd=directory)
    (directory / ".vmlinux.o.pibe-check").write_text(checked)
    final = ["-T", SOURCES / "vmlinux.lds", "vmlinux.o", compiled("arch/thunks.S")]
    run([lld, *final, "-e", "start_kernel", "-o", "vmlinux"], cwd=directory)
    return directory
