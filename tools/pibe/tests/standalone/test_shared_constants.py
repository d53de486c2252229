# SPDX-License-Identifier: GPL-2.0
"""Test the names, numbers and layouts that Python shares with C and C++ against their homes."""

import re
import struct
from functools import cache

import pytest

from pibe.image import switch_plan, thunk_list
from pibe.image.binary import INLINED_LIST
from pibe.image.frames import Mark
from pibe.image.thunk_list import EntryKind, Sites
from pibe_kbuild.profile import KINDS
from support.paths import REPOSITORY

STRUCT_CODES = {"s32": "i", "u32": "I", "u16": "H", "u8": "B"}


@cache
def native_code():
    """Return the text of the kernel's side and of the build's, without comments."""
    paths = [
        path
        for top in ("arch", "include", "kernel", "scripts/pibe")
        for path in sorted((REPOSITORY / top).rglob("*"))
        if path.suffix in (".h", ".c", ".cpp") and "test" not in path.relative_to(REPOSITORY).parts
    ]
    text = "\n".join(path.read_text() for path in paths)
    return re.sub(r"/\*.*?\*/|(?<!\S)//[^\n]*", "", text, flags=re.DOTALL)


def defined_once(pattern):
    [definition] = re.findall(pattern, native_code())
    return definition


def enumerators(enum):
    """Return the values of an enum's members by their names."""
    values, value = {}, -1
    for name, given in re.findall(r"(\w+)(?: = (\d+))?", defined_once(rf"enum {enum} {{([^}}]*)")):
        values[name] = value = int(given) if given else value + 1
    return values


def test_the_entries_of_the_plan():
    fields = re.findall(r"(\w+) (\w+);", defined_once(r"struct pibe_plan_entry {([^}]*)"))
    assert [name for _, name in fields] == ["offset", "type", "detail", "weight"]
    codes = "".join(STRUCT_CODES[kind] for kind, _ in fields)
    assert switch_plan.ENTRY.format == f"<{codes}"
    assert switch_plan.ENTRY.size == struct.calcsize(f"@{codes}")
    types = {f"PIBE_PLAN_{each.name}": each.value for each in switch_plan.EntryType}
    assert types.items() <= enumerators("pibe_plan_type").items()


def test_the_linker_script_names_the_plan_and_the_stubs():
    assert f"KEEP(*({switch_plan.SECTION}))" in native_code()
    for symbol in (*switch_plan.TABLE_BOUNDS, *switch_plan.STUB_BOUNDS):
        assert f"\t{symbol} = .;" in native_code()


def test_the_poison():
    poison = int(defined_once(r"#define PIBE_POISON\s+\((-0x[0-9a-f]+)L+\)"), 16)
    assert poison % 2**64 == switch_plan.POISON


def test_what_the_plugin_leaves_in_a_binary():
    assert enumerators("DebugMark : unsigned") == {
        "WasInlined": Mark.INLINED,
        "WasIndirect": Mark.WAS_INDIRECT,
        "ToSlowPath": Mark.TO_SLOW_PATH,
    }
    assert defined_once(r'InlinedListSymbol\[\] = "(\w+)"') == INLINED_LIST


def test_the_kinds_of_call():
    kinds = {f"PIBE_{kind.upper()}": number for number, kind in enumerate(KINDS)}
    assert kinds.items() <= enumerators("pibe_kind").items()


@pytest.mark.parametrize(
    ("symbol", "kind", "sites"),
    [
        (thunk_list.LINKED_RETURN_THUNK, EntryKind.RETURN, Sites.LINKED),
        (thunk_list.LINKED_INDIRECT_THUNKS, EntryKind.INDIRECT, Sites.LINKED),
        (thunk_list.PIBE_RETURN_THUNK, EntryKind.RETURN, Sites.PATCHED),
        (thunk_list.FENCED_RETURN, EntryKind.RETURN, Sites.PATCHED),
        (thunk_list.PRIVATE_RETURN, EntryKind.RETURN, Sites.PRIVATE),
        (thunk_list.ENDBR_THUNKS, EntryKind.INDIRECT, Sites.NONE),
        (thunk_list.CALL_DEPTH_THUNK, EntryKind.CPU_RETURN, Sites.CALL_DEPTH),
        (thunk_list.ITS_RETURN_THUNK, EntryKind.CPU_RETURN, Sites.PATCHED),
        *((each, EntryKind.CPU_RETURN, Sites.PATCHED) for each in thunk_list.SAFE_RET_THUNKS),
    ],
)
def test_a_thunk_that_python_names_is_in_the_list(symbol, kind, sites):
    listed = {(each.kind, each.sites) for each in thunk_list.entries() if each.symbol == symbol}
    assert listed == {(kind, sites)}


def test_the_prefix_covers_every_stock_indirect_thunk():
    indirect = {each.symbol for each in thunk_list.entries() if each.kind is EntryKind.INDIRECT}
    stock = {symbol for symbol in indirect if not symbol.startswith("pibe_")}
    assert {each for each in indirect if each.startswith(thunk_list.STOCK_INDIRECT_PREFIX)} == stock
