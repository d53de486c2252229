# SPDX-License-Identifier: GPL-2.0
"""Test the thunks and constants that C code spells out, against the header that defines each.

The plugin's copies are tested by scripts/pibe/plugin/test/kernel-interface.test.
"""

import re

import pytest

from support.paths import REPOSITORY

THUNK_LIST = "arch/x86/pibe/thunk_list.h"
RECORDER = "arch/x86/pibe/jumpswitch/jumpswitch.h"
LINKED_ARRAY = r'^PIBE_THUNK_ARRAY\("(\w+_)array", INDIRECT, LINKED'
FIRST_THUNK = r'^PIBE_THUNK_TEXT\("(\w+)"'


def text(file, pattern):
    """The pattern must match exactly once, so that a rewording cannot empty the test."""
    (found,) = re.findall(pattern, (REPOSITORY / file).read_text(), re.MULTILINE)
    return found


def number(file, macro):
    return int(text(file, rf"^#define {macro}\s+\(?(-?(?:0x[0-9a-f]+|\d+))"), 0)


def stride_and_offset(symbol, kind):
    pattern = rf'^PIBE_THUNK_ARRAY\("{symbol}", {kind}, \w+, (\d+), (\d+)\)'
    return tuple(map(int, text(THUNK_LIST, pattern)))


def test_the_list_of_thunks_has_the_sizes_that_the_assembly_uses():
    size = number(RECORDER, "PIBE_MISS_ENTRY_SIZE")
    jump = number(RECORDER, "PIBE_JUMP_MISS_OFFSET")
    order = number("arch/x86/pibe/endbr.h", "PIBE_ENDBR_THUNK_ORDER")
    assert stride_and_offset("pibe_indirect_misses", "INDIRECT") == (size, 0)
    assert stride_and_offset("pibe_indirect_misses", "NAMED_INDIRECT") == (size, jump)
    assert stride_and_offset("pibe_endbr_thunk_array", "INDIRECT") == (1 << order, 0)


@pytest.mark.parametrize(
    ("file", "copy", "home"),
    [
        (
            "scripts/pibe/objtool/branches.h",
            r'^#define RETURN_THUNK\s+"(\w+)"',
            r'^PIBE_THUNK\("(\w+)", RETURN, LINKED',
        ),
        (
            "scripts/pibe/objtool/branches.c",
            r'^#define INDIRECT_THUNK_PREFIX\s+"(\w+)"',
            LINKED_ARRAY,
        ),
        (
            "arch/x86/pibe/sampler/code.c",
            r"RETPOLINE\n\tunsigned long thunks = \(unsigned long\)(\w+);",
            FIRST_THUNK,
        ),
        (
            "arch/x86/pibe/sampler/landmarks.h",
            r'^PIBE_PASSAGE\("(\w+)", "__pibe_switches_end"\)',
            FIRST_THUNK,
        ),
        (
            "arch/x86/include/asm/pibe_interrupt.h",
            r"cmpq\t\$(\w+), \\frame\n\tjb\t\\done",
            FIRST_THUNK,
        ),
    ],
    ids=["objtool-return", "objtool-indirect", "sampler", "collector", "entry-code"],
)
def test_a_thunk_is_named_as_in_the_list(file, copy, home):
    assert text(file, copy) == text(THUNK_LIST, home)


def test_the_selftests_expect_the_poison_and_arms_of_the_emitter():
    stubs = "selftests/pibe/stubs.h"
    assert number(stubs, "POISON") == number("arch/x86/pibe/switch/switch.h", "PIBE_POISON") % 2**64
    assert number(stubs, "MAX_ARMS") == number("arch/x86/pibe/switch/plan.h", "PIBE_MAX_ARMS")


def test_a_fact_that_is_gone_fails():
    with pytest.raises(ValueError, match="not enough values"):
        number(THUNK_LIST, "PIBE_NO_SUCH_MACRO")
