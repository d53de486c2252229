# SPDX-License-Identifier: GPL-2.0
"""The real kbuild rules, on a vmlinux.o of one small file and on small modules.

Each test builds in a scratch directory, with copies of the demo's headers and host tools.
"""

import os
import re
import shutil
import subprocess

import pytest
from elftools.elf.elffile import ELFFile

from pibe.installer import edits
from pibe.installer.layout import RECORD
from pibe.installer.manifest import Manifest
from pibe.support.programs import require, search_path
from pibe_kbuild.errors import PibeError
from pibe_kbuild.kconfig import parse_config
from pibe_kbuild.summary import summarize

# What a prepared object directory holds.
PREPARED = (
    "include",
    "arch/x86/include",
    "scripts",
    "tools/objtool/objtool",
    "Module.symvers",
)

# "tiny" stands for "all". It takes the host tools as they are, and the rest from kbuild.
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

# Its names are also those of the real fs/read_write.c, so that a profile of it fits the tree.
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
PLANTS = [("ret", "unthunked return"), ("call *%rax", "unthunked indirect call")]


def mirror(source, destination, copied):
    """Link to everything in a directory, but copy the named paths so that they can change.

    DIR/* makes a directory of links, to which files can be added.
    """
    destination.mkdir()
    for entry in source.iterdir():
        below = [path.split("/", 1)[1] for path in copied if path.startswith(f"{entry.name}/")]
        if entry.name in copied:
            copy(entry, destination / entry.name)
        elif below:
            mirror(entry, destination / entry.name, below)
        else:
            (destination / entry.name).symlink_to(entry)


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


def test_planted_branch_fails_the_link_of_vmlinux(tree):
    for instruction, cause in PLANTS:
        tree.plant("nop")
        tree.link()
        assert (tree.objects / "vmlinux.o").exists()

        tree.plant(instruction)
        output = tree.link(fails=True)
        assert f"vmlinux.o: error: objtool: vfs_read+0x0: {cause}" in output
        assert not (tree.objects / "vmlinux.o").exists()
    assert cause in tree.link(fails=True)


def test_planted_branch_fails_the_build_of_a_module(tree, tmp_path):
    module = tmp_path / "module/planted.ko"
    tree.build_module(module.parent, "nop")
    assert module.exists()
    for instruction, cause in PLANTS:
        output = tree.build_module(module.parent, instruction, fails=True)
        assert f"planted.ko: error: objtool: victim+0x0: {cause}" in output
        assert not module.exists()


def test_planted_branch_fails_without_lto_too(tree, tmp_path):
    tree.configure(LTO_CLANG_FULL="n", LTO_NONE="y")
    assert (tree.option("LTO_NONE"), tree.option("PIBE_HARDEN")) == ("y", "y")
    tree.link()
    tree.plant("ret")
    assert "vfs_read+0x0: unthunked return" in tree.link(fails=True)
    assert "victim+0x0: unthunked return" in tree.build_module(tmp_path / "m", "ret", fails=True)


def test_an_empty_name_and_further_goals_are_refused(tree, profile):
    before = tree.config.read_bytes()
    assert "make pibe-optimize PROFILE=FILE" in tree.optimize("", fails=True)
    assert "alone, and then make bindeb-pkg" in tree.optimize(profile, "bindeb-pkg", fails=True)
    assert tree.config.read_bytes() == before


def test_without_a_name_the_configured_profile_comes_before_the_general(
    prepared, workspace, profile, tmp_path
):
    source = tmp_path / "linux"
    mirror(workspace.source, source, ["Makefile", "scripts/pibe"])
    general = source / "scripts/pibe/profiles/x86_64_defconfig.profile"
    general.parent.mkdir(exist_ok=True)
    general.write_bytes(profile.read_bytes())
    tree = clone(prepared, source, tmp_path / "obj")
    assert "uses the general profile" in tree.optimize(None)
    assert_built_from(tree, general)

    tree.configure(PIBE_OPTIMIZE_PROFILE=f'"../{profile.name}"')
    assert f"uses ../{profile.name}, which .config names" in tree.optimize(None)
    assert_built_from(tree, f"../{profile.name}")


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (None, ": no such profile"),
        ("", ":1: the profile is empty"),
        (HEADER + EDGE[:-4], ":3: the line is cut off"),
        (HEADER.replace("edges 1", "edges 2") + EDGE, ":3: the profile is truncated"),
        (HEADER + EDGE.replace("1000", "many"), ":3: malformed count 'many'"),
        (HEADER.replace("profile 1", "profile 2") + EDGE, ":1: format 2 is newer"),
        (HEADER + EDGE.replace("read_write", "absent"), ":3: the profile is from an unrelated"),
    ],
    ids=["missing", "empty", "cut", "truncated", "malformed", "newer", "unrelated"],
)
def test_bad_profile_stops_the_build_early(tree, tmp_path, content, complaint):
    path = tmp_path / "bad.profile"
    if content is not None:
        path.write_text(content)
    before = tree.config.read_bytes()
    assert f"pibe: error: {path}{complaint}" in tree.optimize(path, fails=True)
    assert tree.config.read_bytes() == before
    assert not (tree.objects / "fs/tiny.o").exists()


def test_profile_that_matches_no_call_stops_the_link(tree, profile):
    # Another name alone would be taken for a renamed function.
    profile.write_text(HEADER + EDGE.replace("_read", "_write").replace("indirect", "direct"))
    assert "of the profile's weight matches" in tree.optimize(profile, fails=True)
    assert not (tree.objects / "vmlinux.o").exists()


def test_config_without_lto_gets_its_remedy(tree, profile):
    tree.configure(GCOV_KERNEL="y")
    assert tree.option("LTO_CLANG_FULL") == "n"
    before = tree.config.read_bytes()
    output = tree.optimize(profile, fails=True)
    assert "does not allow CONFIG_LTO_CLANG_FULL here: build with LLVM=1" in output
    assert tree.config.read_bytes() == before


def test_optimize_turns_on_what_it_needs(tree, profile):
    tree.configure(LTO_CLANG_FULL="n", LTO_NONE="y", MITIGATION_RETPOLINE="n")
    assert tree.option("PIBE_HARDEN") == "n"
    output = tree.optimize(profile)
    for name in ("LTO_CLANG_FULL", "MITIGATION_RETPOLINE", "PIBE_HARDEN", "PIBE_OPTIMIZE"):
        assert f"pibe: set CONFIG_{name}=y" in output
        assert tree.option(name) == "y"
    assert re.search(r"profile weight matched +100.0%\n", output)
    assert "1 indirect targets promoted" in output
    assert "retpolines, return retpolines, LVI fences" in output
    assert "LD " not in tree.link()


def test_only_new_content_relinks(tree, profile):
    tree.configure(PIBE_PROFILE_COUNTERS="y")
    assert "LD      vmlinux.o" in tree.link()

    output = tree.optimize(profile)
    assert tree.option("PIBE_PROFILE_COUNTERS") == "n"
    assert "LD      vmlinux.o" in output
    assert "CC " not in output

    profile.write_text(HEADER + EDGE)
    output = tree.optimize(profile)
    assert "LD " not in output
    assert "PIBE summary" in output

    # A copy that keeps its date may well be older than the kernel.
    profile.write_text(HEADER + EDGE.replace("1000", "2000"))
    os.utime(profile, (0, 0))
    assert "LD      vmlinux.o" in tree.link()

    profile.unlink()
    assert f"{profile}: no such profile" in tree.link(fails=True)


def test_module_is_linked_with_the_plugin(tree, profile, tmp_path):
    module = tmp_path / "module/planted.ko"
    tree.configure(PIBE_PROFILE_COUNTERS="y")
    tree.make("-f", tree.source / "Makefile", "syncconfig")
    tree.build_module(module.parent, "nop")
    assert b"__pibe_unit" in module.read_bytes()

    tree.optimize(profile)
    tree.build_module(module.parent, "nop")
    assert b"__pibe_unit" not in module.read_bytes()


def assert_built_from(tree, profile):
    assert (tree.objects / "scripts/pibe/profile.txt").read_text().endswith(EDGE)
    assert re.sub(r"\\(.)", r"\1", tree.option("PIBE_OPTIMIZE_PROFILE")[1:-1]) == str(profile)


@pytest.mark.parametrize("name", ["a.profile", """it's  a "b" $x `c` \\d;(e),%.profile"""])
def test_relative_path_starts_where_make_was_run(tree, tmp_path, name):
    (tmp_path / name).write_text(HEADER + EDGE)
    tree.optimize(name, f"O={tree.objects}", cwd=tmp_path)
    assert_built_from(tree, tmp_path / name)


def test_name_that_make_cannot_hold_is_refused(tree, profile):
    before = tree.config.read_bytes()
    output = tree.optimize(profile.rename(profile.with_name("run#1")), fails=True)
    assert "run#1: make cannot hold this name; rename the profile" in output
    assert tree.config.read_bytes() == before


def test_build_in_the_source_tree(prepared, workspace, tmp_path):
    source = tmp_path / "linux"
    written = ("Makefile", "scripts", "include/*", "arch/x86/include/*", "tools/objtool/*", "fs/*")
    mirror(workspace.source, source, written)
    tree = clone(prepared, source, source)
    (tmp_path / "my profile").write_text(HEADER + EDGE)
    assert "PIBE summary" in tree.optimize("../my profile")
    assert_built_from(tree, tmp_path / "my profile")


def test_with_every_option_off_the_build_is_stock(prepared, workspace, tmp_path):
    hooked = Manifest.load(workspace.source / RECORD).patched
    targets = [
        re.sub(r"\.c$", ".i", name).replace(".lds.S", ".lds").replace(".S", ".o")
        for name in hooked
        if name.endswith((".c", ".S")) and name.startswith("arch/")
    ]
    source = tmp_path / "linux"
    mirror(workspace.source, source, hooked)
    tree = clone(prepared, source, tmp_path / "obj")
    built = [*targets, "fs/tiny.o", "vmlinux.o", "module/planted.o", "module/planted.ko"]

    def build():
        tree.configure(PIBE_HARDEN="n", PIBE_PROFILE="n")
        assert tree.option("PIBE") == "n"
        tree.link()
        tree.build_module(tree.objects / "module", "nop")
        # The hooks move lines, whose numbers are in the bug table.
        flags = "KCPPFLAGS=-D__LINE__=0 -Wno-builtin-macro-redefined"
        tree.make("-f", "tiny.mk", "objects", flags, f"OBJECTS={' '.join(targets)}")

        results = {".config": re.findall(r"\nCONFIG_(?!HAVE_PIBE=).*", tree.config.read_text())}
        for path in (tree.objects / name for name in built):
            command = path.with_name(f".{path.name}.cmd").read_text().partition("\n")[0]
            results[str(path)] = command.split(), comparable(path)
            path.unlink()
        return results

    patched = build()
    for name, [version] in hooked.items():
        (source / name).write_text(edits.undo(name, (source / name).read_text(), version.edits))
    stock = build()
    assert len(targets) >= 7
    for name, expected in stock.items():
        assert patched[name] == expected, name


def comparable(path):
    if path.suffix == ".i":
        return without_empty_hooks(path.read_text()).split()
    if path.suffix == ".lds":
        return path.read_text().split()
    if path.suffix == ".ko":
        # The symbols of its notes are named after their lines, which a hook moves.
        with path.open("rb") as file:
            sections = {section.name: section.data() for section in ELFFile(file).iter_sections()}
        return sections | dict.fromkeys([".symtab", ".strtab", ".note.gnu.build-id"])
    # Bitcode holds offsets into the preprocessor's input, which includes the configuration.
    return None if path.read_bytes().startswith(b"BC") else path.read_bytes()


def without_empty_hooks(code):
    """Remove from preprocessed C the hooks that do nothing, with their uses."""
    code = re.sub(r"(?m)^#.*", "", code)
    empty = r"(?m)^static inline .* (pibe_\w+)\(.*\) \{ (?:return false; )?\}$"
    for name in re.findall(empty, code):
        code = re.sub(rf"(?m)^\s*(?:{name}\(.*\);|if \({name}\(.*\)\)\n.*;)$", "", code)
    code = re.sub(r"(?m)^struct (?:bpf_prog|elf64_hdr|elf64_shdr|module);$", "", code)
    # One hook takes this function, and so needs it declared earlier.
    code = re.sub(r"(?m)^static .* spec_ctrl_disable_kernel_rrsba\(void\);$", "", code)
    return re.sub(empty, "", code)


PLAN = {
    "weight": 1000,
    "weight-in-link": 900,
    "weight-matched": 800,
    "inlined": 1200,
    "inlined-weight": 600,
    "promoted": 34,
    "estimated-bytes-before": 500,
    "estimated-bytes-after": 600,
}
CHECK = {
    "thunked-returns": 5000,
    "thunked-calls": 700,
    "thunked-jumps": 80,
    "text-bytes": 1200 * 1024,
}
SWITCHES = {"return-arms": 2100, "call-arms": 9, "switch-bytes": 50 * 1024}
EXEMPT = "exempt\t2\tstartup_64\tboot\nexempt\t3\tswap_pages\tkexec\n"
DEFENCES = {f"CONFIG_PIBE_{name}": "y" for name in ("RETPOLINE", "RETURN_RETPOLINE", "LVI")}


def summary(directory, plan=PLAN, check=CHECK | SWITCHES, config=DEFENCES):
    def rows(numbers):
        return "".join(f"{key}\t{number}\n" for key, number in numbers.items())

    (directory / ".vmlinux.o.pibe-plan").write_text(rows(plan))
    (directory / ".vmlinux.o.pibe-check").write_text(f"nr_sections: 7\n{rows(check)}{EXEMPT}")
    lines = summarize(directory / "vmlinux.o", config).splitlines()[1:]
    return dict(re.split(r"  +", line.strip(), maxsplit=1) for line in lines)


def figures(text):
    return re.findall(r"[+-]?\d[\d,.]*%?", text)


def test_summary_reports_the_figures_of_the_link(tmp_path):
    lines = summary(tmp_path)
    assert figures(lines["profile weight matched"]) == ["80.0%", "10.0%"]
    assert figures(lines["branches eliminated"]) == ["1,200", "75.0%", "34"]
    assert figures(lines["branches switched"]) == ["2,100", "9"]
    assert figures(lines["text growth"]) == ["+25%", "1,250"]
    assert figures(lines["branches protected"]) == ["5,000", "700", "80"]
    assert lines["exemptions"].startswith("5 branches in 2 symbols")
    assert lines["defences"] == "retpolines, return retpolines, LVI fences"
    assert "policy" not in lines


def test_summary_without_switches_or_modules(tmp_path):
    lines = summary(tmp_path, PLAN | {"weight-in-link": 1000}, CHECK)
    assert lines["profile weight matched"] == "80.0%"
    assert figures(lines["branches switched"]) == ["0", "0"]
    assert figures(lines["text growth"]) == ["+20%", "1,200"]


def test_summary_warns_of_an_unsafe_config(tmp_path):
    lines = summary(tmp_path, config={"CONFIG_PIBE_POLICY_PAPER": "y"})
    assert "NONE" in lines["defences"]
    assert "UNGUARDED" in lines["policy"]


def test_summary_without_a_report_names_the_remedy(tmp_path):
    with pytest.raises(PibeError, match=r"pibe-plan is missing; remove .*vmlinux\.o and build"):
        summarize(tmp_path / "vmlinux.o", DEFENCES)
