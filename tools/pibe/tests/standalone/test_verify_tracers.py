# SPDX-License-Identifier: GPL-2.0
"""Test how "pibe verify" reads the code that tracers generate, and the code under their probes."""

import random

import pytest

from pibe.verify.branches import Kind, find_branches
from pibe.verify.generated import read_code
from pibe.verify.probes import parse_probes, remove_probes
from pibe.verify.text import PAGE_BYTES, Ranges, Text
from support.mutants import CALL, INT3, JUMP, NOP, RET, relative

TEXT, PAGE = 0xFFFF_FFFF_8100_0000, 0xFFFF_FFFF_C000_0000
# mov $0xc3c3c3c3, %eax. Without its first byte, it is four returns.
MOVE = b"\xb8" + RET * 4


def reader(content):
    return lambda address, size: content[address - PAGE :][:size].ljust(size, b"\0")


def leaving(offset):
    return JUMP + relative(PAGE + offset + 5, TEXT)


def bare(text):
    return [each.kind for each in find_branches(text, [], Ranges([]))]


@pytest.mark.parametrize(
    "code",
    [
        NOP + leaving(1),
        b"\x74\x06" + leaving(2) + INT3 + RET,
        CALL + relative(PAGE + 5, PAGE + 100) + leaving(5),
        JUMP + relative(PAGE + 5, PAGE + 2**20),
        NOP * (PAGE_BYTES - 2) + MOVE * 2000 + RET,
    ],
    ids=["straight", "two exits", "call to a neighbour", "tail call", "several pages"],
)
def test_generated_code_is_read_to_its_last_exit(code):
    assert read_code(reader(code + RET * 200), PAGE, PAGE + 2**20) == code


def test_code_that_was_freed_ends_at_once():
    assert len(read_code(reader(b""), PAGE, PAGE + 2**30)) <= PAGE_BYTES


def slots(*instructions):
    return reader(b"".join((each + INT3).ljust(15, b"\0") for each in instructions))


def test_the_list_of_probes():
    listing = f"{TEXT:x}  k  vfs_read+0x0    [FTRACE]\n{TEXT + 9:x}  r  vfs_read+0x9  \n"
    assert parse_probes(listing) == {TEXT, TEXT + 9}


def test_what_is_left_under_a_breakpoint_is_no_branch():
    text = Text({TEXT: INT3 + MOVE[1:] + NOP})
    assert bare(text) == [Kind.RETURN] * 4
    remove_probes(text, [TEXT], [PAGE], slots(b"\x55", MOVE, b"\xb9" + bytes(4)))
    assert text.regions[TEXT] == MOVE + NOP


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("end", [INT3, JUMP + relative(PAGE + 7, TEXT + 2)], ids=["trap", "jump"])
def test_unused_slots_may_hold_anything(seed, end):
    original = b"\x89" + RET + NOP * 20
    text = Text({TEXT: INT3 + original[1:]})
    page = original[:2] + end + random.Random(seed).randbytes(PAGE_BYTES)
    remove_probes(text, [TEXT], [PAGE], reader(page))
    assert text.regions[TEXT] == original


def test_a_copy_may_have_another_displacement():
    load = b"\x48\x8b\x05"
    original = load + relative(TEXT + 7, TEXT + 0xC3CA)
    text = Text({TEXT: INT3 + original[1:]})
    remove_probes(text, [TEXT], [PAGE], slots(load + relative(PAGE + 7, TEXT + 0xC3CA), b"\x55"))
    assert text.regions[TEXT] == original


def test_a_breakpoint_hides_no_bare_branch():
    text = Text({TEXT: INT3 + b"\xd0" + NOP * 8})
    remove_probes(text, [TEXT], [PAGE], slots(b"\x55", b"\xff\xd0"))
    assert bare(text) == [Kind.INDIRECT_CALL]


@pytest.mark.parametrize(("moved", "found"), [(NOP * 2, []), (b"\xff\xd0", [Kind.INDIRECT_CALL])])
def test_an_optimised_probe_is_checked_in_its_detour(moved, found):
    text = Text({TEXT: JUMP + relative(TEXT + 5, PAGE) + MOVE[3:] + NOP})
    assert bare(text) == [Kind.RETURN] * 2
    detour = moved + MOVE + JUMP + relative(PAGE + 12, TEXT + 7)
    remove_probes(text, [TEXT], [], reader(detour + RET))
    assert bare(text) == found
