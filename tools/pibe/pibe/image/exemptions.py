# SPDX-License-Identifier: GPL-2.0
"""Where a hardened kernel may hold a bare branch, from the list that objtool uses."""

from functools import cache
from typing import NamedTuple

from pibe.support.macro_lists import uses_of

FILE = "arch/x86/pibe/exemptions.h"


class Exemption(NamedTuple):
    symbol: str
    reason: str
    is_pointer: bool
    """If set, replaceable calls through the symbol are exempt, and not the code inside it."""


@cache
def exemptions() -> tuple[Exemption, ...]:
    return tuple(
        Exemption(symbol, reason, is_pointer)
        for macro, is_pointer in (("PIBE_EXEMPT", False), ("PIBE_EXEMPT_POINTER", True))
        for symbol, reason in uses_of(macro, FILE)
    )


def exempt_code() -> set[str]:
    """Return the exempt symbols that hold code, and the labels inside them."""
    labels = {label for (label,) in uses_of("PIBE_EXEMPT_LABEL", FILE)}
    return labels | {each.symbol for each in exemptions() if not each.is_pointer}
