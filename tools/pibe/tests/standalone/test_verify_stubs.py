# SPDX-License-Identifier: GPL-2.0
"""Test how "pibe verify" reads switch stubs, on assembled stubs that have one flaw each."""

import random
import subprocess
from contextlib import suppress

import pytest

from pibe.image.thunk_list import REGISTERS
from pibe.verify.stubs import StubError, StubReader
from pibe.verify.text import Ranges, Text

START, THUNK, FIRST, SECOND, WORDS = (0xFFFFFFFF81000000 + 0x1000 * n for n in range(5))
# The stubs' data is two words: the poison value, and then a mapped address.
DATA = Text({WORDS: (2**64 - 2**20).to_bytes(8, "little") + START.to_bytes(8, "little")})

# A tree of two arms. The first takes the poison from %r11, and the second from memory.
STUB = """
	cmpq $first, {operand}
	jne 1f
	movq $-0x100000, %r11
	.irp reg, {guarded}; cmovne %r11, %\\reg; .endr
	{drop} # first
	jmp first; int3
1:	jb 2f
	jmp thunk; int3 # above
2:	cmpq $second, {operand} # second
	jne 3f
	cmovne poison(%rip), %rdx
	.irp reg, {guarded}; cmovne %rdx, %\\reg; .endr
	{drop}
	jmp second; int3
3:	pushq $first
	jmp thunk; int3 # named
"""
RETURN = STUB.format(
    operand="(%rsp)", guarded="rax,rdx,rbx,rsp,rbp,r12,r13,r14,r15", drop="lea 8(%rsp), %rsp"
)
CALL = STUB.format(operand="%r11", guarded="rdi,rsi,rdx,rcx,r8,r9", drop="")


@pytest.fixture
def assemble(tmp_path):
    def to_bytes(source):
        subprocess.run(["as", "-o", tmp_path / "stub.o"], input=source, text=True, check=True)
        names = {"thunk": THUNK, "first": FIRST, "second": SECOND, "poison": WORDS}
        link = ["ld", "--oformat=binary", f"-Ttext={START:#x}", "--entry=thunk", "stub.o"]
        link += (f"--defsym={name}={address:#x}" for name, address in names.items())
        subprocess.run(link, cwd=tmp_path, check=True)
        return (tmp_path / "a.out").read_bytes()

    return to_bytes


def read(code):
    area = Ranges([range(START, START + len(code))])
    return StubReader(Text({START: code}), area, DATA.read).read(START)


@pytest.mark.parametrize(("source", "register"), [(RETURN, None), (CALL, REGISTERS.index("r11"))])
def test_a_sound_stub_is_read_whole(assemble, source, register):
    stub = read(assemble(source))
    assert (stub.register, stub.targets, stub.assumes_c) == (register, [FIRST, SECOND], True)
    misses = {(miss.branch.target, miss.is_named) for miss in stub.misses}
    assert misses == {(THUNK, False), (THUNK, True)}


@pytest.mark.parametrize("source", [RETURN, CALL], ids=["return", "call"])
@pytest.mark.parametrize(
    ("old", "new", "flaw"),
    [
        ("cmpq $second,", "cmpl $1, %eax #", "64-bit compare"),
        ("cmpq $second,", "cmpq $second, %rbx #", "different operands"),
        ("cmpq $second,", "cmpq $second, 8(%rsp) #", "neither a register"),
        ("cmpq $second,", "cmpq $second, %gs:(%rsp) #", "neither a register"),
        ("jne 3f", "ja 3f", "equality"),
        ("jne 3f", "jne .+2", "end of its arm"),
        ("jb 2f", "jb second", "leaves the stubs"),
        ("$-0x100000", "$-0x200000", "not the poison"),
        ("$-0x100000, %r11", "$-0x100000, %r10", "unpoisoned"),
        ("poison(%rip)", "poison+8(%rip)", "unpoisoned"),
        ("poison(%rip)", "(%rax)", "unpoisoned"),
        ("cmovne %rdx", "cmove %rdx", "unpoisoned"),
        ("cmovne %rdx", "cmovne %r10", "unpoisoned"),
        (" # first", "; nop", "what it compared"),
        ("jmp second;", "jmp first;", "what it compared"),
        ("jmp second; int3", "jmp second; nop", "no INT3"),
        ("int3 # above", "nop", "no INT3"),
        ("int3 # named", "nop", "no INT3"),
        ("jmp thunk; int3 # above", "ret", "64-bit compare"),
        ("jmp thunk; int3 # above", "jmp *%r11", "64-bit compare"),
    ],
)
def test_a_flaw_is_found(assemble, source, old, new, flaw):
    with pytest.raises(StubError, match=flaw):
        read(assemble(source.replace(old, new)))


@pytest.mark.parametrize(
    ("source", "flaw"),
    [
        (RETURN.replace(",r15", ""), "unpoisoned"),
        (CALL.replace(",r9", ""), "unpoisoned"),
        (RETURN.replace("lea 8(%rsp), %rsp", ""), "drop the return address"),
        (CALL.replace("first, %r11", "first, %r10"), "may be live"),
        ("1: jmp 1b; int3", "never reaches"),
    ],
)
def test_a_flaw_of_one_kind_of_stub_is_found(assemble, source, flaw):
    with pytest.raises(StubError, match=flaw):
        read(assemble(source))


def test_damage_brings_a_refusal_or_no_new_target(assemble):
    code, rng, refused = assemble(RETURN), random.Random(1), 0
    for _ in range(1000):
        damaged = bytearray(code)
        damaged[rng.randrange(len(code))] ^= rng.randrange(1, 256)
        refused += 1
        with suppress(StubError):
            assert set(read(bytes(damaged)).targets) <= {FIRST, SECOND}
            refused -= 1
    assert refused > 800
