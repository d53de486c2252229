# SPDX-License-Identifier: GPL-2.0
"""Test the real kbuild rules, on a vmlinux.o of one small file and on small modules.

Each test builds in a scratch directory, which support/kbuild_tree.py prepares.
"""

import os
import re

import pytest
from elftools.elf.elffile import ELFFile

from pibe.installer import edits
from pibe.installer.layout import RECORD
from pibe.installer.manifest import Manifest
from pibe_kbuild.errors import PibeError
from pibe_kbuild.summary import summarize
from support import kbuild_tree
from support.kbuild_tree import EDGE, HEADER, clone, copy

prepared, tree, profile = kbuild_tree.prepared, kbuild_tree.tree, kbuild_tree.profile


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
    # Change the kind too, since a new name alone would be taken for a renamed function.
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
        # The bug table holds line numbers, which the hooks change, so make them all zero.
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
    result = r"(?:return (?:false|0|\(\(void \*\)0\)); )?"
    empty = rf"(?m)^static inline .*[ *](pibe_\w+)\((?:.*,\n)?.*\) \{{ {result}\}}$"
    for name in re.findall(empty, code):
        never_taken = rf"if \({name}\(.*\)\)\n[^;]*;(?:\s*else)?"
        code = re.sub(rf"(?m)^\s*(?:{name}\(.*\);|{never_taken})$", "", code)
    # The hooks' headers also have these declarations, which make no code.
    types = "bpf_prog|elf64_hdr|elf64_shdr|jump_entry|kprobe|load_info|module|seq_buf"
    code = re.sub(rf"(?m)^(?:struct (?:{types})|void pibe_describe_defences\(.*\));$", "", code)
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
