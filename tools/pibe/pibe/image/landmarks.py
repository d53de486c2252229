# SPDX-License-Identifier: GPL-2.0
"""Read landmarks.h, which names the code that needs special care in a CPU's branch records.

The kernel's sampler and the collector use the same list.
"""

from pibe.support.macro_lists import uses_of

FILE = "arch/x86/pibe/sampler/landmarks.h"


def passages() -> list[list[str]]:
    """Return the first and the last symbol of each stretch of thunks."""
    return uses_of("PIBE_PASSAGE", FILE)


def vm_exits() -> list[str]:
    return [symbol for (symbol,) in uses_of("PIBE_VM_EXIT", FILE)]
