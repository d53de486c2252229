# SPDX-License-Identifier: GPL-2.0
"""Test "objtool --pibe" on small assembled objects.

The first tests are of the check for bare branches, and the rest of the planner of switches.
"""

import resource
import shutil
import struct
import subprocess
from typing import NamedTuple

import pytest
from elftools.elf.elffile import ELFFile

from pibe.support.programs import require, run

MACROS = r"""
.macro FUNC name, section=.text
    .section \section, "ax"
    .globl \name
    .type \name, @function
\name:
.endm
.macro END name
    .size \name, . - \name
.endm
.macro RETURN
.Lreturn\@: jmp __x86_return_thunk
    .pushsection .return_sites, "a"; .long .Lreturn\@ - .; .popsection
.endm
.macro ANNOTATE section
.Lannotated\@:
    .pushsection .discard.\section; .long .Lannotated\@ - .; .popsection
.endm
.macro ALTERNATIVE old, new
.Lold\@: \old
    .fill .Lold\@ + 8 - ., 1, 0x90
    .pushsection .altinstructions, "a"
    .long .Lold\@ - ., .Lnew\@ - ., 1
    .byte 8, .Lend\@ - .Lnew\@
    .popsection
    .pushsection .altinstr_replacement, "ax"
.Lnew\@: \new
.Lend\@:
    .popsection
.endm
.macro MARK kind, weight, target=0
.Lmark\@:
    .pushsection .discard.pibe_marks
    .quad .Lmark\@, \target; .long \kind; .float \weight
    .popsection
.endm
.set DIRECT, 0; .set BUILTIN, 1; .set ASM, 2; .set INDIRECT, 3; .set STATIC, 4
.set C_FUNCTION, 5; .set REGISTER_SAVING_FUNCTION, 6; .set STUB_BUDGET, 7; .set LEFT_ALONE, 8
"""

# These mirror the definitions in arch/x86/pibe/switch/plan.h.
PLAN_ENTRY = struct.Struct("<iBBH")
PLAN_ARM = 2
ALL_REGISTERS, IF_CALLED = 1, 2


def function(name, body, section=".text"):
    return f"FUNC {name}, {section}\n{body}\nEND {name}\n"


@pytest.fixture(scope="module")
def program(kernel, workspace, tmp_path_factory):
    kernel("defended")
    built = workspace.objects / "thunks/tools/objtool/objtool"
    return shutil.copy(built, tmp_path_factory.mktemp("objtool"))


@pytest.fixture
def target(tmp_path):
    return tmp_path / "test.o"


@pytest.fixture
def objtool(program, target):
    """Assemble the source, unless it is None, and check the object."""

    def limit_memory():
        resource.setrlimit(resource.RLIMIT_AS, (256 << 20, 256 << 20))

    def check(source, *options):
        if source is not None:
            clang = require("clang", "clang-22")
            run([clang, "-c", "-xassembler", "-", "-o", target], stdin=MACROS + source)
        return subprocess.run(
            [program, "--pibe", "--link", *options, target],
            capture_output=True,
            text=True,
            timeout=60,
            preexec_fn=limit_memory,
            check=False,
        )

    return check


def statistics(done):
    assert (done.returncode, done.stderr) == (0, "")
    rows = [line.split("\t") for line in done.stdout.splitlines()]
    return {row[0]: int(row[1]) for row in rows if len(row) == 2}


def assert_fails(done, place, cause):
    assert done.returncode == 1
    assert f"test.o: error: objtool: {place}: {cause}" in done.stderr


@pytest.mark.parametrize("options", [(), ("--module",)], ids=["vmlinux", "module"])
@pytest.mark.parametrize(
    ("planted", "cause"),
    [
        ("ret", "unthunked return"),
        ("ret $8", "unthunked return"),
        ("rep ret", "unthunked return"),
        ("ANNOTATE unret_safe; ANNOTATE retpoline_safe; ret", "unthunked return"),
        ("call *%rax", "unthunked indirect call"),
        ("call *%r11", "unthunked indirect call"),
        ("call *8(%rdi)", "unthunked indirect call"),
        ("call *pv_ops(%rip)", "unthunked indirect call"),
        ("notrack call *%rax", "unthunked indirect call"),
        ("ANNOTATE retpoline_safe; call *%rax", "unthunked indirect call"),
        ("jmp *%rax", "unthunked indirect jump"),
        ("jmp *table(,%rax,8)", "unthunked indirect jump"),
        ("ANNOTATE retpoline_safe; jmp *%rax", "unthunked indirect jump"),
        ('ALTERNATIVE "ret", "nop"', "unthunked return"),
        ('ALTERNATIVE "nop", "ret"', "unthunked return"),
        ('ALTERNATIVE "call __x86_indirect_thunk_rax", "call *%rax"', "unthunked indirect call"),
        ('ALTERNATIVE "jmp *pv_ops(%rip)", "nop"', "unthunked indirect jump"),
        ("jmp srso_return_thunk", "branch into a thunk"),
        ("jmp srso_alias_return_thunk", "branch into a thunk"),
        ("jmp retbleed_return_thunk", "branch into a thunk"),
        ("jmp its_return_thunk", "branch into a thunk"),
        ("jne __x86_return_thunk", "branch into a thunk"),
        ("call __x86_return_thunk", "branch into a thunk"),
        ("call __x86_indirect_its_thunk_rax", "branch into a thunk"),
        ("call __x86_indirect_thunk_rax + 12", "branch into a thunk"),
        ("jmp __x86_return_thunk", "return missing from .return_sites"),
    ],
)
def test_planted_branch_fails(objtool, planted, cause, options):
    source = function("clean", "RETURN") + function("victim", f"nop; nop; nop; {planted}; RETURN")
    done = objtool(source, *options)
    assert_fails(done, "victim+0x3", cause)
    assert "unprotected branches: 1;" in done.stderr


@pytest.mark.parametrize(
    "section", [".init.text", ".exit.text", ".entry.text", ".head.text", ".noinstr.text", "mine"]
)
def test_no_section_is_exempt(objtool, section):
    assert_fails(objtool(function("victim", "nop; ret", section)), "victim+0x1", "unthunked return")


def test_code_outside_any_function_is_named_by_section(objtool):
    assert_fails(objtool(".text; nop; ret"), ".text+0x1", "unthunked return")


@pytest.mark.parametrize("name", ["__x86_indirect_fake", "__x86_indirect_thunk_rax"])
def test_name_of_a_thunk_is_not_trusted(objtool, name):
    assert_fails(objtool(function(name, "jmp *%rax")), f"{name}+0x0", "unthunked indirect jump")


def test_exemption_holds_only_in_vmlinux(objtool):
    done = objtool(function("relocate_kernel", "jmp *%rax; ret"), "--stats")
    assert done.returncode == 0
    assert "exempt\t2\trelocate_kernel\tkexec: " in done.stdout
    assert_fails(objtool(None, "--module"), "relocate_kernel+0x2", "unthunked return")


def test_exemption_ends_with_its_symbol(objtool):
    source = "".join(function(name, "ret") for name in ("before", "relocate_kernel", "after"))
    done = objtool(source)
    assert_fails(done, "before+0x0", "unthunked return")
    assert_fails(done, "after+0x0", "unthunked return")
    assert "unprotected branches: 2;" in done.stderr


def test_undecodable_bytes_fail(objtool):
    assert_fails(objtool(function("victim", "nop; .byte 0x48, 0xb8")), "victim+0x1", "can't decode")


@pytest.mark.parametrize("content", [None, b"", b"not an object"])
def test_unreadable_file_fails(objtool, target, content):
    if content is not None:
        target.write_bytes(content)
    done = objtool(None)
    assert done.returncode == 1
    assert done.stderr


def test_other_actions_are_refused(objtool):
    done = objtool(function("clean", "RETURN"), "--orc")
    assert done.returncode == 1
    assert "can't be combined" in done.stderr


@pytest.mark.parametrize("options", [(), ("--module",)], ids=["vmlinux", "module"])
def test_clean_object_passes_unchanged(objtool, target, options):
    body = """
        mov $0xc3c3d0ff, %eax; incl (%rdi); push (%rdi)
        call elsewhere
        call __x86_indirect_thunk_rax
        cs call __x86_indirect_thunk_r11
        ALTERNATIVE "call *pv_ops+8(%rip)", "call BUG_func"
        jne __x86_indirect_thunk_r11
        jmp __x86_indirect_thunk_rdx
        RETURN
    """
    source = function("clean", body) + function("dropped", "ret", ".discard.text") + ".data; ret"
    counts = statistics(objtool(source, "--stats", *options))
    assert [counts[f"thunked-{kind}"] for kind in ("returns", "calls", "jumps")] == [1, 2, 2]

    before = target.read_bytes()
    assert objtool(None, *options).returncode == 0
    assert target.read_bytes() == before


class Arm(NamedTuple):
    flags: int
    weight: int


def read_plan(path):
    """Return {sites: {target: Arm}}, with each place named by the label that stands there."""
    with path.open("rb") as file:
        elf = ELFFile(file)
        entries = elf.get_section_by_name(".pibe_switches")
        if entries is None:
            return {}
        symbols = list(elf.get_section_by_name(".symtab").iter_symbols())
        # A label wins over the function that starts with it.
        labels = {
            (symbol["st_shndx"], symbol["st_value"]): symbol.name
            for kind in ("STT_FUNC", "STT_NOTYPE")
            for symbol in symbols
            if symbol["st_info"]["type"] == kind
        }
        places = {}
        for reloc in elf.get_section_by_name(".rela.pibe_switches").iter_relocations():
            symbol = symbols[reloc["r_info_sym"]]
            place = (symbol["st_shndx"], symbol["st_value"] + reloc["r_addend"])
            places[reloc["r_offset"] // PLAN_ENTRY.size] = labels.get(place, place)
        rows = list(PLAN_ENTRY.iter_unpack(entries.data()))

    plan, sites = {}, ()
    for index, (_, kind, detail, weight) in enumerate(rows):
        if kind == PLAN_ARM:
            plan.setdefault(sites, {})[places[index]] = Arm(detail, weight)
        else:
            sites = (places[index],) if sites in plan else (*sites, places[index])
    return plan


def c_function(name, body, entries=0, kind="C_FUNCTION"):
    return function(name, body) + f"MARK {kind}, {entries}, {name}\n"


def call(callee, weight, back, kind="DIRECT"):
    """Return assembly for a marked call. A NOP keeps the label `back` apart from the next one."""
    return f"MARK {kind}, {weight}; call {callee}; {back}: nop\n"


@pytest.fixture
def plan(objtool, target):
    def planned(source, budget=1000):
        statistics(objtool(f"MARK STUB_BUDGET, {budget}\n{source}"))
        return read_plan(target)

    return planned


def targets(plan):
    return {sites: set(arms) for sites, arms in plan.items()}


def test_returns_of_a_function_share_one_switch(plan):
    planned = plan(
        c_function("leaf", "je 1f; early: RETURN; 1: late: RETURN", 1000)
        + c_function("caller", call("leaf", 800, "hot") + call("leaf", 200, "warm") + "call leaf")
    )
    assert targets(planned) == {("early", "late"): {"hot", "warm"}}
    arms = planned["early", "late"]
    assert arms["hot"].weight / arms["warm"].weight == pytest.approx(4, rel=0.01)
    assert arms["hot"].flags == 0


def test_arms_follow_tail_calls(plan):
    planned = plan(
        c_function("last", "last_return: RETURN", 300)
        + c_function("middle", "MARK INDIRECT, 300, last; site: jmp __x86_indirect_thunk_r11", 300)
        + c_function("first", "MARK DIRECT, 300; jne middle; first_return: RETURN", 1000)
        + c_function("caller", call("first", 1000, "back"))
    )
    assert targets(planned) == {
        ("first_return",): {"back"},
        ("last_return",): {"back"},
        ("site",): {"last_return"},
    }


def test_indirect_call_gets_a_switch_and_its_targets_get_arms(plan):
    marks = "MARK INDIRECT, 900, one; MARK INDIRECT, 100, two"
    planned = plan(
        c_function("one", "nop; one_return: RETURN")
        + c_function("two", "nop; two_return: RETURN")
        + c_function("caller", f"{marks}; site: cs call __x86_indirect_thunk_r11; back: nop")
    )
    assert targets(planned) == {
        ("site",): {"one", "two"},
        ("one_return",): {"back"},
        ("two_return",): {"back"},
    }


def test_function_left_alone_has_no_switch_and_is_in_none(plan):
    source = (
        c_function("leaf", "leaf_return: RETURN", 100)
        + c_function("victim", call("leaf", 100, "in_victim") + "victim_return: RETURN", 100)
        + function("assembly", "call victim; in_assembly: nop")
    )
    assert targets(plan(source)) == {
        ("leaf_return",): {"in_victim"},
        ("victim_return",): {"in_assembly"},
    }
    assert plan("MARK LEFT_ALONE, 0, victim\n" + source) == {}


def test_static_call_gets_only_a_return_arm(plan):
    planned = plan(
        c_function("hooked", "site: RETURN")
        + c_function("caller", "MARK STATIC, 900, hooked; call __SCT__hook; back: nop")
    )
    assert targets(planned) == {("site",): {"back"}}


def test_mark_of_an_expanded_copy_does_not_take_the_next_call(plan):
    planned = plan(
        function("memcpy", "site: RETURN")
        + c_function("leaf", "RETURN")
        + c_function(
            "caller", call("leaf", 900, "other", "BUILTIN") + call("memcpy", 900, "back", "BUILTIN")
        )
    )
    assert targets(planned) == {("site",): {"back"}}


def test_unusual_calls_are_flagged(plan):
    planned = plan(
        c_function("saver", "saver_return: RETURN", kind="REGISTER_SAVING_FUNCTION")
        + function("clear_page_erms", "erms_return: RETURN")
        + c_function(
            "caller",
            call("saver", 900, "saved")
            + call("clear_page_erms", 900, "from_asm", "ASM")
            + 'MARK ASM, 900; ALTERNATIVE "nop", "call clear_page_erms"\n'
            + ".set if_called, . - 3; RETURN",
        )
    )
    assert planned["saver_return",]["saved"].flags == ALL_REGISTERS
    assert {name: arm.flags for name, arm in planned["erms_return",].items()} == {
        "from_asm": ALL_REGISTERS,
        "if_called": ALL_REGISTERS | IF_CALLED,
    }


@pytest.mark.parametrize(
    ("name", "define", "flags"),
    [
        ("__get_user_8", function, ALL_REGISTERS),
        ("error_entry", function, ALL_REGISTERS),
        ("memset", function, 0),
        ("clear_page_dirty_for_io", c_function, 0),
    ],
)
def test_callee_decides_which_registers_are_kept(plan, name, define, flags):
    planned = plan(
        define(name, "site: RETURN")
        + c_function("hot", "RETURN", 900)
        + c_function("jumper", f"MARK DIRECT, 900; jmp {name}", 900)
        + c_function("caller", call(name, 900, "from_c") + call("jumper", 900, "by_tail_call"))
        + function("entry", f"call hot; call {name}; from_assembly: nop")
    )
    found = {label: arm.flags for label, arm in planned["site",].items()}
    assert found == dict.fromkeys(["from_c", "from_assembly", "by_tail_call"], flags)


def test_tail_call_keeps_the_registers_that_its_maker_saves(plan):
    planned = plan(
        c_function("last", "site: RETURN")
        + function("error_entry", "jmp last")
        + c_function("caller", call("error_entry", 900, "saved") + call("last", 900, "plain"))
    )
    assert {name: arm.flags for name, arm in planned["site",].items()} == {
        "saved": ALL_REGISTERS,
        "plain": 0,
    }


@pytest.mark.parametrize(
    ("name", "define", "switched"),
    [
        ("memset", function, True),
        ("__get_user_8", function, True),
        ("clear_bhb_loop", function, False),
        ("entry_ibpb", function, False),
        ("__vmx_vcpu_run", function, False),
        ("ftrace_caller", function, False),
        ("any_c_function", c_function, True),
        ("vmx_spec_ctrl_restore_host", c_function, False),
        ("vmx_vcpu_enter_exit.llvm.1", c_function, False),
        ("ftrace_return_to_handler", c_function, False),
        ("pibe_finish_thunk", c_function, False),
    ],
)
@pytest.mark.parametrize("callee", ["directly", "through a tail call"])
def test_only_permitted_returns_are_switched(plan, name, define, switched, callee):
    planned = plan(
        define(name, "site: RETURN")
        + c_function("jumper", f"MARK DIRECT, 900; jmp {name}", 900)
        + c_function("caller", call(name if callee == "directly" else "jumper", 900, "back"))
    )
    assert targets(planned) == ({("site",): {"back"}} if switched else {})


def test_init_text_is_neither_switched_nor_a_target(plan):
    planned = plan(
        c_function("leaf", "site: RETURN")
        + function("setup", call("leaf", 900, "freed") + "RETURN", ".init.text")
        + "MARK C_FUNCTION, 900, setup\n"
        + c_function("caller", call("setup", 900, "other") + call("leaf", 900, "back"))
    )
    assert targets(planned) == {("site",): {"back"}}


def test_return_that_an_alternative_may_replace_is_left_alone(plan):
    planned = plan(
        c_function("leaf", 'ALTERNATIVE "RETURN", "nop"; site: RETURN')
        + c_function("caller", call("leaf", 900, "back"))
    )
    assert targets(planned) == {("site",): {"back"}}


def many_callers(count):
    calls = "".join(call("leaf", 100 + n, f"back{n}") for n in range(count))
    return c_function("leaf", "site: RETURN") + c_function("caller", calls)


@pytest.mark.parametrize("budget", [0.5, 2, 5])
def test_budget_holds_and_goes_to_the_hottest_arms(objtool, target, budget):
    counts = statistics(objtool(f"MARK STUB_BUDGET, {budget}\n{many_callers(100)}", "--stats"))
    with target.open("rb") as file:
        sections = {section.name: section.data() for section in ELFFile(file).iter_sections()}
    spent = len(sections[".pibe_stubs"]) + len(sections[".pibe_switches"])
    assert spent == counts["switch-bytes"]
    assert 0.7 < spent / (budget * len(sections[".text"])) <= 1
    assert set(sections[".pibe_stubs"]) == {0xCC}

    arms = read_plan(target)["site",]
    assert set(arms) == {f"back{99 - n}" for n in range(counts["return-arms"])}


def test_no_budget_means_no_plan(plan):
    assert plan(many_callers(3), budget=0) == {}


def test_switch_has_no_more_arms_than_the_kernel_takes(plan):
    assert len(plan(many_callers(1100))["site",]) == 1024


def test_second_run_changes_nothing(plan, objtool, target):
    assert plan(many_callers(10))
    before = target.read_bytes()
    statistics(objtool(None))
    assert target.read_bytes() == before


def test_functions_that_all_jump_to_each_other_are_planned_in_little_memory(plan):
    names = [f"f{n}" for n in range(12)]
    source = c_function("caller", call("f0", 1e12, "back"))
    for name in names:
        jumps = "".join(f"MARK DIRECT, 1e12; jne {other}\n" for other in names if other != name)
        source += c_function(name, f"{jumps}{name}_return: RETURN", 1.2e13)
    assert targets(plan(source)) == {(f"{name}_return",): {"back"} for name in names}
