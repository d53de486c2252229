# SPDX-License-Identifier: GPL-2.0
"""Test "pibe verify" on files: real kernels and modules, and copies with a planted fault."""

import gzip
import lzma
import random
import subprocess

import pytest
from xopen import xopen

from pibe import cli
from pibe.image import compression, patches
from pibe.image.binary import Binary
from pibe.support.programs import require
from pibe.verify.branches import Kind, find_branches
from pibe.verify.text import Ranges, Text
from support import verdicts
from support.mutants import INT3, RET, Vmlinux
from support.verdicts import STATUSES

verify = verdicts.verify

MODULE = """
	.section .gnu.linkonce.this_module, "aw"
	.quad 0
	.section .modinfo, "a"
	.asciz "{mark}"
	.section {section}, "ax"
	.type victim, @function
victim:	nop
site:	{code}
done:	jmp __x86_return_thunk
	.size victim, . - victim
	.section .return_sites, "a"
	.long done - .
"""
LISTED = '; .pushsection .return_sites, "a"; .long site - .; .popsection'
REPLACED_BY_DATA = """
	.pushsection .altinstructions, "a"
	.long site - ., 1f - ., 0
	.byte 1, 1
	.section .altinstr_replacement, "a"
1:	ret
	.popsection
"""
# What PARAVIRT_CALL becomes: a call that the loader replaces.
REPLACEABLE = """
	.pushsection .altinstructions, "a"
	.long site - ., 0, (2 << 16) + 3 * 32 + 21
	.byte 6, 0
	.popsection
"""
# Only some CPUs have the feature.
SELDOM_REPLACED = REPLACEABLE.replace("21", "22")


@pytest.fixture
def module(tmp_path):
    def assemble(code="nop", section=".text", mark="pibe=checked", name="victim.ko"):
        source = MODULE.format(code=code, section=section, mark=mark)
        subprocess.run(["as", "-o", tmp_path / name], input=source, text=True, check=True)
        return tmp_path / name

    return assemble


@pytest.mark.parametrize("section", [".text", ".init.text", ".exit.text"])
@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("ret", "bare return"),
        ("rep ret", "bare return"),
        ("ret $8", "bare return"),
        ("call *%rax", "bare indirect call"),
        ("notrack jmp *8(%rdi,%rax,8)", "bare indirect jump"),
        ("call *pv_ops+8(%rip)", "bare indirect call"),
        (f"call *other_ops(%rip){REPLACEABLE}", "bare indirect call"),
        (f"call *pv_ops(%rip){SELDOM_REPLACED}", "bare indirect call"),
        (f"jmp *pv_ops(%rip){REPLACEABLE}", "bare indirect jump"),
        ("jmp __x86_return_thunk", "return missing from .return_sites"),
        ("jmp srso_return_thunk", "branch into srso_return_thunk"),
        ("call __x86_indirect_thunk_rax+9", "branch into __x86_indirect_thunk_rax+0x9"),
        ("jmp __x86_return_thunk+1", "branch into __x86_return_thunk+0x1"),
        ("jmp pibe_fenced_return", "branch into pibe_fenced_return"),
        ("jmp pibe_private_return", "branch into pibe_private_return"),
        ("jmp entry_untrain_ret", "branch into entry_untrain_ret"),
        ("call pibe_endbr_thunk_array", "branch into pibe_endbr_thunk_rax"),
        ("call __x86_indirect_its_thunk_r11", "branch into __x86_indirect_its_thunk_r11"),
        (f"jne __x86_return_thunk{LISTED}", "return that is no plain 32-bit jump"),
        (f"call __x86_return_thunk{LISTED}", "return that is no plain 32-bit jump"),
        (f"nop{REPLACED_BY_DATA}", "an alternative replaces it with bytes that are not code"),
        (f"jmp schedule{LISTED}", ".return_sites lists it"),
    ],
)
def test_a_planted_branch_is_found_in_a_module(verify, module, section, code, cause):
    verdict, reasons = verify(module(code, section))
    assert verdict == "not protected"
    assert reasons.startswith(f"victim+0x1: {cause}")


@pytest.mark.parametrize(
    "code",
    [
        "mov $0xd0ffc3c3, %eax",
        "cs call __x86_indirect_thunk_r11",
        "call entry_untrain_ret",
        ".reloc . + 1, R_X86_64_NONE, __fentry__ - 4; .byte 0x0f, 0x1f, 0x44, 0, 0",
        "jmp 1f + 1; 1: lock incl (%rax)",
        f"call *pv_ops+8(%rip){REPLACEABLE}",
    ],
)
def test_what_only_looks_bare_passes(verify, module, code):
    assert verify(module(code)) == ("protected", "")


@pytest.mark.parametrize("section", [".text", ".init.text"])
def test_a_branch_that_hides_inside_an_instruction_is_found(verify, module, section):
    code = ".pushsection .text; jmp 1f + 1; .popsection; jmp 2f; 1: mov $0xc390, %eax; 2:"
    verdict, reasons = verify(module(code, section))
    assert (verdict, reasons.endswith(": bare return")) == ("not protected", True)


def test_a_relocation_that_does_nothing_hides_nothing(verify, module):
    code = ".reloc ., R_X86_64_NONE, __fentry__ - 4; nop; nop; nop; ret"
    assert verify(module(code)) == ("not protected", "victim+0x4: bare return")


def test_a_module_cannot_take_an_exempt_name(verify, module):
    for name in "swap_pages", "pibe_return_thunk":
        assert verify(module(f"{name}: ret\n.size {name}, 1"))[0] == "not protected"


def test_a_module_needs_its_mark(verify, module):
    verdict, reasons = verify(module(mark="retpoline=Y"))
    assert (verdict, "not built against a hardened kernel" in reasons) == ("not protected", True)


def test_data_among_the_code_leaves_a_doubt(verify, module):
    verdict, reasons = verify(module(".byte 0x06"))
    assert (verdict, "victim+0x1: this is no instruction" in reasons) == ("cannot tell", True)


@pytest.mark.parametrize("suffix", [".gz", ".xz", ".zst"])
def test_compressed_modules(verify, module, tmp_path, suffix):
    packed = tmp_path / f"packed.ko{suffix}"
    for code, verdict in ("nop", "protected"), ("ret", "not protected"):
        with xopen(packed, "wb", threads=0) as file:
            file.write(module(code).read_bytes() + b"~Module signature appended~\n")
        assert verify(packed)[0] == verdict
    packed.write_bytes(packed.read_bytes()[:-20])
    verdict, reasons = verify(packed)
    assert (verdict, "cannot be unpacked" in reasons) == ("cannot tell", True)


def test_unpacking_stops_at_the_limit(verify, tmp_path, monkeypatch):
    monkeypatch.setattr(compression, "MAX_UNPACKED_BYTES", 2**20)
    (tmp_path / "large.ko.gz").write_bytes(gzip.compress(bytes(2**22)))
    assert "more than the limit" in verify(tmp_path / "large.ko.gz")[1]


def test_the_worst_file_decides(verify, module, tmp_path, capsys):
    good, absent = module(name="good.ko"), tmp_path / "absent.ko"
    assert verify(tmp_path)[0] == "protected"
    assert verify(good, absent)[0] == "cannot tell"
    (tmp_path / "below").mkdir()
    bad = module("ret\n" * 12, name="bad")
    (tmp_path / "below/bad.ko.xz").write_bytes(lzma.compress(bad.read_bytes()))

    assert cli.main(["verify", str(absent), str(tmp_path)]) == STATUSES["not protected"]
    output, summary = capsys.readouterr()
    assert "bad.ko.xz: not protected\n  victim+0x1: bare return\n" in output
    assert "and 2 more" in output
    assert "3 files: 1 protected, 1 cannot tell, 1 not protected" in summary


def test_foreign_files_get_an_answer(verify, module, tmp_path):
    subprocess.run(["as", "--32", "-o", tmp_path / "i386.ko", "/dev/null"], check=True)
    subprocess.run(["as", "-o", tmp_path / "plain.o", "/dev/null"], check=True)
    (tmp_path / "empty").touch()
    (tmp_path / "cut.ko").write_bytes(module().read_bytes()[:-30])
    (tmp_path / "nothing").mkdir()
    answers = {
        "i386.ko": "not for x86-64",
        "plain.o": "neither a linked kernel nor a module",
        "/bin/sh": "neither a linked kernel nor a module",
        "empty": "not a whole ELF file",
        "cut.ko": "not a whole ELF file",
        "nothing": "has no modules",
        "absent": "no such file",
    }
    for name, answer in answers.items():
        verdict, reasons = verify(tmp_path / name)
        assert (verdict, answer in reasons) == ("cannot tell", True), reasons


def test_damage_brings_a_verdict_and_no_traceback(verify, module):
    path = module(f"call *pv_ops(%rip){REPLACEABLE}")
    content, rng, verdicts = path.read_bytes(), random.Random(1), set()
    for _ in range(150):
        damaged = bytearray(content)
        for offset in rng.sample(range(len(content)), 8):
            damaged[offset] = rng.choice([0, 0xFF, rng.randrange(256)])
        path.write_bytes(damaged)
        verdicts.add(verify(path)[0])
    assert verdicts == STATUSES.keys()


def test_a_branch_may_end_in_what_looks_like_padding():
    code = b"\xe9\x00\x00\x00\x00\xcc\x00" + b"\xc3\xcc\xcc"
    found = find_branches(Text({0x1000: code}), [0x1007], Ranges([range(0x1005, 0x1006)]))
    assert [each[:2] for each in found] == [(Kind.DIRECT, 0x1000), (Kind.RETURN, 0x1007)]


def test_the_demo_is_protected_and_a_stock_kernel_is_not(verify, kernel):
    assert verify(kernel("pibe").vmlinux, kernel("pibe").modules) == ("protected", "")
    assert verify(kernel("baseline").vmlinux) == (
        "not protected",
        "it was built without CONFIG_PIBE_HARDEN",
    )
    verdict, reasons = verify(kernel("baseline").modules / "kunit.ko")
    assert (verdict, "bare return" in reasons) == ("not protected", True)


@pytest.mark.fleet
def test_a_kernel_with_gates_is_protected(verify, kernel):
    assert verify(kernel("fleet").vmlinux, kernel("fleet").modules) == ("protected", "")


def test_a_static_function_does_not_hide_the_global_of_its_name(module, tmp_path):
    static, exported = module(name="a.o"), module(".globl victim; nop", name="b.o")
    linker = require("ld.lld", "lld-22")
    subprocess.run([linker, "-r", static, exported, "-o", tmp_path / "both.ko"], check=True)
    both = Binary(tmp_path / "both.ko")
    first, second = both.symbols["victim"]
    assert (first.is_global, both.address_of("victim")) == (False, second.address)


def test_what_is_planted_in_a_vmlinux_is_found(verify, kernel, tmp_path):
    vmlinux = Vmlinux(kernel("pibe").vmlinux, tmp_path)

    def replace_a_return(name, code):
        returns = patches.sites(vmlinux.binary, ".return_sites")
        site = min(s for s in returns if s >= vmlinux.address_of(name))
        vmlinux.write(site, code.ljust(vmlinux.instruction_at(site).len, INT3))

    replace_a_return("vfs_read", RET)
    replace_a_return("do_one_initcall", b"\xff\xd0")
    vmlinux.write(vmlinux.address_of("pibe_build_options"), bytes([1, 0, 0, 1]))

    verdict, reasons = verify("--without", "lvi", vmlinux.path)
    assert verdict == "not protected"
    defence, policy, *branches = reasons.splitlines()
    assert "built without return-retpoline" in defence
    assert "no guards" in policy
    assert {(line.partition("+")[0], line.partition(": ")[2]) for line in branches} == {
        ("vfs_read", "bare return"),
        ("do_one_initcall", "bare indirect call"),
    }


def test_a_kernel_without_symbols_gets_an_answer(verify, kernel, tmp_path):
    stripped = tmp_path / "vmlinux"
    strip = [require("llvm-strip", "llvm-22"), "-o", stripped, kernel("pibe").vmlinux]
    subprocess.run(strip, check=True)
    for path in stripped, kernel("pibe").image:
        verdict, reasons = verify(path)
        assert (verdict, "no symbols" in reasons) == ("cannot tell", True)


@pytest.mark.parametrize(
    "options",
    [
        "--status-only vmlinux",
        "--without=lvi --without=retpoline --without=return-retpoline vmlinux",
    ],
)
def test_options_that_leave_nothing_to_check_are_refused(options, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(["verify", *options.split()])
    assert "pibe verify: error:" in capsys.readouterr().err
