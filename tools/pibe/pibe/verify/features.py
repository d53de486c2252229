# SPDX-License-Identifier: GPL-2.0
"""The CPU features that select the alternatives of thunks, as asm/cpufeatures.h numbers them."""

from collections.abc import Set

from pibe.image.patches import Alternative

ALWAYS = 3 * 32 + 21
RETPOLINE = 11 * 32 + 12
RETPOLINE_LFENCE = 11 * 32 + 13
CALL_DEPTH = 11 * 32 + 19

_FEATURE_BITS = 0xFFFF
_ALT_FLAG_NOT = 1 << 16


def tested_by(alternative: Alternative) -> int:
    return alternative.condition & _FEATURE_BITS


def needs(alternative: Alternative, feature: int) -> bool:
    """Is it applied if, and only if, the CPU has the feature?"""
    return tested_by(alternative) == feature and not alternative.condition & _ALT_FLAG_NOT


def selects(present: Set[int], alternative: Alternative) -> bool:
    return (tested_by(alternative) in present) != bool(alternative.condition & _ALT_FLAG_NOT)
