# SPDX-License-Identifier: GPL-2.0
"""Test "pibe install" with the real table of hooks, on each release of Linux that Debian offers."""

import json
import re
import subprocess

import pytest

from pibe.install import as_patch, install, remove
from pibe.installer import layout
from pibe.installer.manifest import Manifest
from pibe.installer.plan import plan_install
from pibe.installer.tokens import parse
from pibe.lab.kernels.native import sources as native_sources
from pibe.support.errors import PibeError
from pibe.support.paths import OVERLAY
from pibe_kbuild.atomic import write_atomically
from support import stock_trees
from support.file_trees import apply_patch, snapshot
from support.stock_trees import TABLE, linked_copy

HOOKED = sorted({hook.file for hook in TABLE.hooks})
BUGS = "arch/x86/kernel/cpu/bugs.c"
ALTERNATIVE = "arch/x86/kernel/alternative.c"
ENTRY = "arch/x86/entry/entry_64.S"
THUNKS = "arch/x86/lib/retpoline.S"
FTRACE = "arch/x86/kernel/ftrace_64.S"
TRACER = "kernel/trace/ftrace.c"
LOADER = "kernel/module/main.c"
JIT = "arch/x86/net/bpf_jit_comp.c"
ELSEWHERE = "arch/x86/kernel/setup.c"


def read(tree, name):
    return (tree / name).read_text("latin-1")


def write(tree, name, text):
    write_atomically(tree / name, text.encode("latin-1"))


@pytest.fixture
def tree(tmp_path):
    return linked_copy(stock_trees.installed(), tmp_path / "linux")


def test_every_release_that_debian_offers(tmp_path):
    releases = stock_trees.offered()
    assert len(releases) > 1
    for release, stock in releases.items():
        assert layout.kernel_version(stock) == release
        tree, patched = (linked_copy(stock, tmp_path / f"{release}-{use}") for use in "ab")
        before = snapshot(tree)
        apply_patch(as_patch(tree), patched)
        assert snapshot(tree) == before
        install(tree)
        assert snapshot(tree) == snapshot(patched), release
        remove(tree)
        assert snapshot(tree) == before, release
        native_sources.install(tree)


def test_an_unreachable_suite_is_not_taken_for_an_absent_one():
    class Apt:
        def run(self, *_):
            raise PibeError("E: The repository 'a' does not have a Release file.\nE: Failed: b")

    with pytest.raises(PibeError, match="Failed"):
        stock_trees.update(Apt())


def vendor_line(name):
    return "VENDOR_LINE;\n" if name.endswith((".c", ".h", ".S")) else "VENDOR_LINE\n"


def with_lines_around_each_anchor(name, text):
    """Edit a file as a vendor might: add comments around every anchor, and change its spacing."""
    code = parse(name, text)
    comment = "/* RET; { */\n" if name.endswith((".c", ".h", ".S")) else "# it's ours\n"
    hooks = [hook for hook in TABLE.hooks if hook.file == name and hook.anchor]
    anchors = [found for hook in hooks for found in code.find(hook.anchor, code.scope(hook.within))]
    numbers = {code.line_of[at] for anchor in anchors for at in anchor}
    lines = [text[line.start : line.end] for line in code.lines]
    for number in numbers:
        spaced = re.sub(r'(".*?")|(?=[ (])|(?<!\\)(?=\n)', r"\1 ", lines[number])
        lines[number] = comment + spaced + comment
    return "".join(lines)


def hooked_tokens(tree):
    return {name: parse(name, read(tree, name)).tokens for name in HOOKED}


def test_spacing_and_comments_at_every_anchor_make_no_difference(tree):
    stock = {name: read(tree, name) for name in HOOKED}
    install(tree)
    expected = hooked_tokens(tree)
    for name, text in stock.items():
        write(tree, name, with_lines_around_each_anchor(name, text))
    install(tree)
    assert hooked_tokens(tree) == expected


def as_format_1(tree):
    """Rewrite the record as PIBE's first release wrote it, with whole copies of each file."""
    record = json.loads(read(tree, layout.RECORD))
    record["format"] = 1
    record["patched"] = {
        name: [[read(stock_trees.installed(), name), read(tree, name)]]
        for name in record["patched"]
    }
    write(tree, layout.RECORD, json.dumps(record))


@pytest.mark.parametrize("record", ["format 1", "current"])
def test_a_vendors_lines_on_both_sides_of_every_hook_stay(tree, record):
    install(tree)
    hooked = Manifest.load(tree / layout.RECORD).patched
    if record == "format 1":
        as_format_1(tree)
    expected = {}
    for name, [version] in hooked.items():
        rest, edited, expected[name] = read(tree, name), "", ""
        for stock, ours in version.edits:
            head, _, rest = rest.partition(ours)
            edited += head + vendor_line(name) + ours + vendor_line(name)
            expected[name] += head + vendor_line(name) + stock + vendor_line(name)
        write(tree, name, edited + rest)
        expected[name] += rest
    remove(tree)
    for name, text in expected.items():
        assert read(tree, name).split() == text.split(), name
        # Format 1 does not say on which side of a hook its blank line is.
        assert record == "format 1" or read(tree, name) == text, name


def test_an_update_from_the_oldest_release_to_the_newest(tmp_path):
    """The update is merged into the hooked files, and wins where it meets a hook."""
    oldest, *_, newest = stock_trees.offered().values()
    tree = linked_copy(oldest, tmp_path / "linux")
    install(tree)
    for path in newest.rglob("*"):
        name = path.relative_to(newest).as_posix()
        if name in HOOKED:
            merge = ["git", "merge-file", "--theirs", "--stdout", tree / name, oldest / name, path]
            write_atomically(tree / name, subprocess.check_output(merge, cwd=tmp_path))
        elif path.is_file():
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            (tree / name).unlink(missing_ok=True)
            stock_trees.link_or_copy(path, tree / name)
    install(tree)
    fresh = linked_copy(newest, tmp_path / "fresh")
    install(fresh)
    assert hooked_tokens(tree) == hooked_tokens(fresh)
    remove(tree)
    assert [name for name in HOOKED if read(tree, name) != read(newest, name)] == []


def replace(name, old, new):
    def edit(tree):
        text = read(tree, name)
        assert old in text
        return name, text.replace(old, new, 1)

    return edit


def swap(name, first, second):
    def edit(tree):
        text = read(tree, name)
        return name, text.replace(first, "\0").replace(second, first).replace("\0", second)

    return edit


def add(name, code):
    return lambda tree: (name, read(tree, name) + code + "\n")


def add_function(code):
    return add(ELSEWHERE, f"void vendor(void)\n{{\n\t{code}\n}}")


BREAKAGES = [
    ("selection-order", swap(BUGS, "\tsrso_select_mitigation();", "\ttsa_select_mitigation();")),
    ("selection-runs-once", add_function("srso_select_mitigation();")),
    ("bhi-before-retpolines", add_function("bhi_select_mitigation();")),
    ("thunk-features", add_function("setup_clear_cpu_cap(X86_FEATURE_RETHUNK);")),
    ("thunk-features", add_function("clear_cpu_cap(c, X86_FEATURE_RETPOLINE);")),
    (
        "its-takes-nothing-away",
        replace(BUGS, "set_return_thunk(its_return_thunk);", "setup_clear_cpu_cap(X);"),
    ),
    ("its-keeps-retpolines", replace(BUGS, "\t\tif (!boot_cpu_has(X86_FEATURE_RETPOLINE))\n", "")),
    ("known-return-thunks", replace(BUGS, "thunk(srso_return_thunk)", "thunk(new_return_thunk)")),
    ("return-thunk-chosen-in-time", add_function("set_return_thunk(its_return_thunk);")),
    ("return-thunk-variable", add_function("x86_return_thunk = new_return_thunk;")),
    ("return-thunk-variable", add_function("if (x86_return_thunk == srso_return_thunk) f();")),
    ("rrsba", replace(BUGS, "x86_spec_ctrl_base |= SPEC_CTRL_RRSBA_DIS_S;", "")),
    (
        "selection-before-patching",
        swap(
            "arch/x86/kernel/cpu/common.c", "cpu_select_mitigations(", "alternative_instructions("
        ),
    ),
    ("patching-order", swap(ALTERNATIVE, "\tapply_returns(__", "\tapply_alternatives(__")),
    ("patching-order", replace(ALTERNATIVE, "\tstop_nmi();", "")),
    ("module-patching-order", replace("arch/x86/kernel/module.c", "apply_returns(", "later(")),
    ("retpoline-sites-stay", replace(ALTERNATIVE, "(reg == 4);", "(reg == 4); goto bare;")),
    ("every-return-wants-the-thunk", replace(ALTERNATIVE, "!= its_return_thunk", "!= other")),
    ("return-sites-stay", replace(ALTERNATIVE, "(cpu_wants_rethunk_at(addr))", "(sometimes())")),
    ("generated-returns", add_function("*code = RET_INSN_OPCODE;")),
    ("ftrace-trampolines", replace("arch/x86/kernel/ftrace.c", "= size + RET_SIZE", "= size + 8")),
    ("static-call-returns", replace("arch/x86/kernel/static_call.c", "func = x86_ret", "func = r")),
    (
        "static-call-trampolines",
        replace("arch/x86/include/asm/static_call.h", "align 4", "align 2"),
    ),
    ("bpf-returns", add(JIT, "void vendor(void) { EMIT1(0xC3); }")),
    ("bpf-indirect-jumps", add(JIT, "void vendor(void) { EMIT2(0xFF, 0xE1); }")),
    ("bpf-indirect-calls", add(JIT, "void vendor(void) { EMIT2(0xff, 0xd0); }")),
    ("bpf-retpolines", replace(JIT, "&__x86_indirect_thunk_array[reg]", "its_static_thunk(reg)")),
    ("retpoline-shape", replace(THUNKS, "\tint3\n.Ldo_rop", "\tpause\n\tint3\n.Ldo_rop")),
    ("indirect-thunk-shape", replace(THUNKS, "ALT_NOT(X86_FEATURE_RETPOLINE)", "X86_FEATURE_NEW")),
    ("call-depth-thunk-shape", replace(THUNKS, "ACCOUNT\n\tPOLINE \\reg", "ACCOUNT\n\tNEW \\reg")),
    (
        "indirect-thunk-size",
        replace("arch/x86/include/asm/nospec-branch.h", "SIZE\t32", "SIZE\t64"),
    ),
    ("register-order", swap("arch/x86/include/asm/GEN-for-each-reg.h", "(rbx)", "(rcx)")),
    ("safe-ret-shape", replace(THUNKS, "call srso_alias_safe_ret", "jmp srso_alias_safe_ret")),
    ("placed-returns", replace(THUNKS, "START(its_return_thunk)", "START(its_return_thunk)\nnop")),
    (
        "thunks-in-one-range",
        replace("arch/x86/kernel/vmlinux.lds.S", "*(.text..__x86.indirect_thunk)", ""),
    ),
    ("call-depth-returns", replace(THUNKS, "\tjz\t1f\n", "\tjc\t3f\n\tret\n3:\n\tjz\t1f\n")),
    ("ftrace-returns", replace(FTRACE, ".Ldo_rop:", "\tret\n.Ldo_rop:")),
    ("repair-where-stock-repairs", replace(ENTRY, "(asm_load_gs_index)", "(x)\nNEW_INTR_SAFERET")),
    (
        "repair-where-stock-repairs",
        replace(ENTRY, ".Lbstep_iret:", ".Lbstep_iret:\nONE_INTR_SAFERET\nTWO_INTR_SAFERET"),
    ),
    ("no-repair-elsewhere", add_function("if (regs->ip == (long)srso_safe_ret) repair(regs);")),
    ("interrupts-pass-a-repair", replace(ENTRY, '"call error_entry;', '"call fast_entry;')),
    ("vm-exit-calls", replace("arch/x86/kvm/vmx/vmenter.S", "call vmx_spec_ctrl", "call new")),
    ("vm-exit-callers", replace("arch/x86/kvm/svm/svm.c", "void svm_vcpu_enter_exit", "void new")),
    ("graph-trampoline", replace(FTRACE, "call ftrace_return_to_handler", "call new")),
    ("rethook-trampoline", replace("arch/x86/kernel/rethook.c", "\trethook_trampoline_h", "\tnew")),
    ("vmlinux-is-checked", replace("scripts/Makefile.vmlinux_o", "savecmd,ld_", "savecmd,new_")),
    ("modules-are-checked", replace("scripts/Makefile.modfinal", ",ld_ko_o,", ",ld_ko,")),
    (
        "ftrace-entries-are-noted",
        add(TRACER, "void vendor(void) { r->flags |= FTRACE_FL_ENABLED; }"),
    ),
    ("gates-follow-ftrace", replace("arch/x86/kernel/ftrace.c", "\ttext_poke_finish();\n", "")),
    ("kprobes-are-noted", add("kernel/kprobes.c", "void vendor(void) { __arm_kprobe(p); }")),
    ("gates-before-tracers", swap("init/main.c", "\tpoking_init();", "\tearly_trace_init();")),
    ("module-gates-before-tracers", swap(LOADER, "= apply_relocations(", "= complete_formation(")),
    ("patched-static-calls", replace("arch/x86/kernel/static_call.c", "0x31, 0xc0", "0x33, 0xc0")),
    ("jump-table-entries", replace("include/linux/jump_label.h", "s32 code;", "long code;")),
    ("modules-get-their-names-back", replace("scripts/Makefile.build", "d,ld_multi_m", "d,new")),
]


@pytest.fixture(scope="module")
def shared_tree(tmp_path_factory):
    tree = linked_copy(stock_trees.installed(), tmp_path_factory.mktemp("shared") / "linux")
    return tree, layout.overlay_for(tree, OVERLAY)


@pytest.mark.parametrize(("assumption", "edit"), BREAKAGES, ids=[name for name, _ in BREAKAGES])
def test_a_tree_that_breaks_an_assumption_is_refused(shared_tree, assumption, edit):
    tree, layer = shared_tree
    name, broken = edit(tree)
    stock = read(tree, name)
    write(tree, name, broken)
    version = re.escape(layout.kernel_version(tree))
    try:
        with pytest.raises(PibeError, match=f"Linux {version}, where assumption {assumption} does"):
            plan_install(tree, layer)
    finally:
        write(tree, name, stock)


def test_every_assumption_has_a_tree_that_breaks_it():
    assert {name for name, _ in BREAKAGES} == {each.name for each in TABLE.assumptions}
