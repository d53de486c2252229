# SPDX-License-Identifier: GPL-2.0
"""The names and layouts by which the switches are found in a vmlinux.

Their homes are the kernel's headers, against which the tests check them.
"""

import struct
from enum import IntEnum

# The linker script of arch/x86/include/asm/pibe.h makes this section and these symbols.
SECTION = ".pibe_switches"
TABLE_BOUNDS = ("__pibe_plan_start", "__pibe_plan_end")
STUB_BOUNDS = ("__pibe_switches_start", "__pibe_switches_end")

# struct pibe_plan_entry in arch/x86/pibe/switch/plan.h: offset, type, detail and weight.
ENTRY = struct.Struct("<iBBH")

# A guard puts PIBE_POISON into registers after a wrong guess. It is an address in the middle of
# the last 2 MiB, which x86-64 leaves unmapped.
POISON = 2**64 - 2**20


class EntryType(IntEnum):
    """enum pibe_plan_type, as far as SECTION uses it."""

    RETURN = 0
    CALL = 1
    ARM = 2
