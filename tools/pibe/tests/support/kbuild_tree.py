# SPDX-License-Identifier: GPL-2.0
"""A scratch object directory in which the real kbuild rules link a vmlinux.o of one small file.

It has copies of the demo's generated headers and host tools, so a build there takes seconds.
"""

import shutil
import subprocess

import pytest

from pibe.support.programs import require, search_path
from pibe_kbuild.kconfig import parse_config

# What a prepared object directory holds.
PREPARED = (
    "include",
    "arch/x86/include",
    "scripts",
    "tools/objtool/objtool",
    "Module.symvers",
)

# The target "tiny" stands in for "all". It uses the host tools as they are, and kbuild's own rules
# for the rest.
TINY_RULES = """
include {source}/Makefile
.PHONY: tiny objects
tiny: KBUILD_BUILTIN := 1
tiny:
	$(if $(CONFIG_PIBE_OPTIMIZE),$(Q)$(MAKE) $(build)=scripts/pibe scripts/pibe/profile.txt)
	$(Q)$(MAKE) $(build)=fs part-of-builtin=y fs/tiny.o
	$(Q)test vmlinux.a -nt fs/tiny.o || $(AR) rcST vmlinux.a fs/tiny.o
	$(Q)$(MAKE) -f $(srctree)/scripts/Makefile.vmlinux_o vmlinux.o
objects:
	$(Q)$(foreach o,$(OBJECTS),$(MAKE) $(build)=$(patsubst %/,%,$(dir $o)) $o &&) true
"""
MAKE = """#!/bin/bash
[ "${!#}" = all ] && exec make -f tiny.mk tiny
exec make "$@"
"""

# Kconfig and each run of make probe the compiler dozens of times. Ask it each question once.
CLANG = r"""#!/bin/bash
case " $* " in
*" -o /dev/null "* | *" -o .tmp_"* | *" -o "*/.tmp_[0-9]*/tmp" "* | " --version ") ;;
*) exec REAL "$@" ;;
esac
input=
[[ " $* " == *" - "* ]] && input=$(cat)
read -r key _ < <(md5sum <<< "${*//*.tmp_*/} $input")
if [ ! -e "$0.$key" ]; then
    REAL "$@" <<< "$input" > "$0.$key.out" 2> "$0.$key.err"
    echo $? > "$0.$key"
fi
[ -s "$0.$key.out" ] && cat "$0.$key.out"
[ -s "$0.$key.err" ] && cat "$0.$key.err" >&2
read -r status < "$0.$key"
exit "$status"
"""

# This file borrows the names of the real fs/read_write.c, so that its profile fits the tree.
TINY_SOURCE = """
#line 1 "fs/read_write.c"
long vfs_read(long *p), ksys_read(long (*read)(long *), long *p);
long vfs_read(long *p) { asm volatile(PLANTED); return *p; }
long ksys_read(long (*read)(long *), long *p) { return read(p) + 1; }
/* The LTO link wants at least one. */
static const int __initcall__kmod_tiny__1_1_tiny6 __attribute__((used));
"""
MODULE_SOURCE = """
static const char license[] __attribute__((used, section(".modinfo"))) = "license=GPL";
static const char about[] __attribute__((used, section(".modinfo"))) = "description=test";
void victim(void);
void victim(void) { asm volatile(PLANTED); }
"""
HEADER = "# pibe-profile 1\n# edges 1\n"
EDGE = "1000\tfs/read_write.c:ksys_read\tfs/read_write.c:vfs_read\t0\tindirect\n"


def copy(source, destination):
    destination.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, destination, symlinks=True, dirs_exist_ok=True)
    else:
        shutil.copy2(source, destination)


class Tree:
    def __init__(self, source, objects, path):
        self.source, self.objects, self.path = source, objects, path
        self.config = objects / ".config"

    def make(self, *arguments, cwd=None, fails=False):
        """Return what make printed. It starts in `cwd`, or else in the object directory."""
        done = subprocess.run(
            ["make", "--no-print-directory", *arguments],
            cwd=cwd or self.objects,
            env={"PATH": self.path, "LLVM": "1", "LC_ALL": "C"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
            check=False,
        )
        assert bool(done.returncode) == fails, done.stdout
        assert "Traceback" not in done.stdout
        return done.stdout

    def configure(self, **options):
        wanted = parse_config(self.config.read_text())
        wanted.update({f"CONFIG_{name}": value for name, value in options.items()})
        self.config.write_text("".join(f"{name}={value}\n" for name, value in wanted.items()))
        self.make("-f", self.source / "Makefile", "olddefconfig")

    def option(self, name):
        return parse_config(self.config.read_text()).get(f"CONFIG_{name}", "n")

    def plant(self, instruction):
        (self.objects / "fs").mkdir(exist_ok=True)
        (self.objects / "fs/tiny.c").write_text(f'#define PLANTED "{instruction}"{TINY_SOURCE}')

    def link(self, **options):
        return self.make("-f", "tiny.mk", "tiny", **options)

    def optimize(self, profile, *arguments, cwd=None, fails=False):
        start = ["-f", self.source / "Makefile", f"MAKE={self.objects}/make-tiny", *arguments]
        named = [] if profile is None else [f"PROFILE={profile}"]
        return self.make(*start, "pibe-optimize", *named, cwd=cwd, fails=fails)

    def build_module(self, directory, instruction, **options):
        directory.mkdir(exist_ok=True)
        (directory / "Kbuild").write_text("obj-m := planted.o\n")
        (directory / "planted.c").write_text(f'#define PLANTED "{instruction}"{MODULE_SOURCE}')
        return self.make("-f", self.source / "Makefile", f"M={directory}", "modules", **options)


@pytest.fixture(scope="module")
def prepared(kernel, workspace, tmp_path_factory):
    """An object directory with the configuration of "defended" and the plugin of "profile"."""
    kernel("profile")
    clang = tmp_path_factory.mktemp("bin") / "clang"
    clang.write_text(CLANG.replace("REAL", require("clang", "clang-22")))
    clang.chmod(0o755)
    programs = f"{clang.parent}:{search_path()}"
    tree = Tree(workspace.source, tmp_path_factory.mktemp("prepared"), programs)
    for path in PREPARED:
        copy(workspace.objects / "thunks" / path, tree.objects / path)
    shutil.copy(kernel("defended").config, tree.config)
    tree.make("-f", tree.source / "Makefile", "syncconfig")
    return tree


def clone(prepared, source, objects):
    tree = Tree(source, objects, prepared.path)
    for path in (*PREPARED, ".config"):
        copy(prepared.objects / path, tree.objects / path)
    (tree.objects / "tiny.mk").write_text(TINY_RULES.format(source=tree.source))
    (tree.objects / "make-tiny").write_text(MAKE)
    (tree.objects / "make-tiny").chmod(0o755)
    tree.plant("nop")
    return tree


@pytest.fixture
def tree(prepared, workspace, tmp_path):
    return clone(prepared, workspace.source, tmp_path / "obj")


@pytest.fixture
def profile(tmp_path):
    path = tmp_path / "good.profile"
    path.write_text(HEADER + EDGE)
    return path
