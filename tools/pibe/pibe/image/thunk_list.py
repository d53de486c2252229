# SPDX-License-Identifier: GPL-2.0
"""What counts as a thunk, read from the header that objtool and the selftests also use.

That header explains the kinds of entry and of site.
"""

from enum import Enum, auto
from functools import cache
from typing import NamedTuple

from pibe.support.macro_lists import uses_of

FILE = "arch/x86/pibe/thunk_list.h"

# The thunks that have a role of their own. The tests check that the header lists each.
LINKED_RETURN_THUNK = "__x86_return_thunk"
LINKED_INDIRECT_THUNKS = "__x86_indirect_thunk_array"
PIBE_RETURN_THUNK = "pibe_return_thunk"
FENCED_RETURN = "pibe_fenced_return"
PRIVATE_RETURN = "pibe_private_return"
ENDBR_THUNKS = "pibe_endbr_thunk_array"
CALL_DEPTH_THUNK = "call_depth_return_thunk"
ITS_RETURN_THUNK = "its_return_thunk"
SAFE_RET_THUNKS = ("srso_return_thunk", "srso_alias_return_thunk")

# The name of every indirect thunk of stock Linux starts so, in kernels older than the header too.
STOCK_INDIRECT_PREFIX = "__x86_indirect_"

# These are in the order of the instruction encoding.
REGISTERS = (
    *("rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi"),
    *("r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15"),
)


class EntryKind(Enum):
    RETURN = auto()
    CPU_RETURN = auto()
    NAMED_RETURN = auto()
    INDIRECT = auto()
    NAMED_INDIRECT = auto()
    UNTRAINING = auto()


class Sites(Enum):
    LINKED = auto()
    PATCHED = auto()
    LEARNED = auto()
    CALL_DEPTH = auto()
    PRIVATE = auto()
    NONE = auto()


class Entry(NamedTuple):
    """A place where a thunk is entered."""

    symbol: str
    kind: EntryKind
    sites: Sites
    offset: int = 0
    register: int | None = None
    """The number of the register that holds the target; None if that is on the stack."""

    @property
    def name(self) -> str:
        """The entry's name. Stock Linux gives each thunk of an array a symbol of its own."""
        if self.register is not None and self.symbol.endswith("_array"):
            return self.symbol.removesuffix("array") + REGISTERS[self.register]
        return f"{self.symbol}+{self.offset:#x}" if self.offset else self.symbol

    @property
    def is_named(self) -> bool:
        return self.kind in (EntryKind.NAMED_RETURN, EntryKind.NAMED_INDIRECT)


@cache
def entries() -> tuple[Entry, ...]:
    single = (
        Entry(symbol, EntryKind[kind], Sites[sites])
        for symbol, kind, sites in uses_of("PIBE_THUNK", FILE)
    )
    by_register = (
        Entry(symbol, EntryKind[kind], Sites[sites], int(offset) + register * int(stride), register)
        for symbol, kind, sites, stride, offset in uses_of("PIBE_THUNK_ARRAY", FILE)
        for register in range(len(REGISTERS))
    )
    return (*single, *by_register)


def text_bounds() -> tuple[str, str]:
    """Return the symbols at the start and the end of the text that holds the thunks."""
    [(first, end)] = uses_of("PIBE_THUNK_TEXT", FILE)
    return first, end


def outliers() -> list[str]:
    """Return the thunk code that lies outside text_bounds()."""
    return _names("PIBE_THUNK_OUTLIER")


def never_switched() -> list[str]:
    return _names("PIBE_NEVER_SWITCHED")


def register_savers() -> list[str]:
    return _names("PIBE_SAVES_REGISTERS")


def _names(macro: str) -> list[str]:
    return [name for (name,) in uses_of(macro, FILE)]
