# SPDX-License-Identifier: GPL-2.0
"""Why a branch is still there, and what would change that.

The plugin words its own refusals, and Documentation/pibe/optimiser.rst lists them.
"""

from typing import NamedTuple

from pibe.explain.switches import SWITCHABLE
from pibe.image.exemptions import FILE as EXEMPTIONS

_MORE_ROOM = "Allow more growth, as with PIBE_FLAGS=-pibe-size-budget=40."


class Reason(NamedTuple):
    name: str
    text: str
    remedy: str = ""


NOT_PROFILED = Reason(
    "NotProfiled",
    "The profile has no count for this call or target, or copies of the call took all of it.",
    "If your workload runs it, record that too and add it with 'pibe merge'.",
)
OPTED_OUT = Reason(
    "NoOptimize",
    "The caller or the callee matches CONFIG_PIBE_NO_OPTIMIZE.",
    "Take it out of that option.",
)
INIT_TEXT = Reason("InitText", "Init and exit code is freed after use, and is not optimised.")
ASSEMBLY = Reason(
    "Assembly", "Not inlined: the call or its callee is assembly, or built without LTO."
)
STATIC_CALL = Reason(
    "StaticCall", "Not inlined: the kernel patches the target of a static call while it runs."
)
SLOW_PATH = Reason("SlowPath", "This rare path was split off, so that the rest could be inlined.")
UNASKED = Reason(
    "NotOffered",
    "Not inlined: the call goes by an alias, or it took this form only in the last clean-up.",
)
EVEN_TARGETS = Reason(
    "EvenTargets", "Not promoted: the call has too many likely targets for a chain of compares."
)
UNKNOWN_TARGET = Reason(
    "UnknownTarget",
    "The target is in another link, is gone from this kernel, or could not be counted.",
    "Build a hot module in, or let CONFIG_PIBE_JUMPSWITCH learn the call.",
)
MODULE = Reason(
    "Module",
    "Not switched: no switch is planned in a module, or for a return to one.",
    "Build it in, or let CONFIG_PIBE_JUMPSWITCH learn its branches.",
)
SWITCHES_OFF = Reason(
    "NoSwitches",
    "Not switched: this kernel has no planned switches.",
    "Turn on CONFIG_PIBE_SWITCH, which needs CONFIG_PIBE_POLICY_GUARDED.",
)
UNSWITCHABLE = Reason(
    "Unswitchable",
    f"Not switched: the return may be a mitigation, or pass flags, so {SWITCHABLE} rules it out.",
)
SWITCH_BUDGET = Reason(
    "SwitchBudget", "Not switched: the room for switches went to hotter branches.", _MORE_ROOM
)
EXEMPT = Reason("Exempt", f"The branch may be bare: {EXEMPTIONS} says why.")
ALTERNATIVE = Reason("Alternative", "Whether this call is made at all depends on the CPU.")

_FIX_PROFILE = "Check that the profile is of this kernel."
_REMEDIES = {
    "SizeBudget": _MORE_ROOM,
    "CallerSize": "Raise -pibe-max-caller in PIBE_FLAGS.",
    "KeepWhole": "Take it out of CONFIG_PIBE_KEEP_WHOLE.",
    "Noinline": "Remove noinline from the source, if nothing depends on it.",
    "FrameSize": "Shrink the locals of one of the two, or move them to a noinline helper.",
    "Weak": "Remove __weak, if nothing overrides it.",
    "NamedLabel": "Give the label a number, or %=.",
    "Runaway": _FIX_PROFILE,
    "WrongType": _FIX_PROFILE,
    "WrongCfiType": _FIX_PROFILE,
    "Cold": "Raise -pibe-promote-budget in PIBE_FLAGS.",
    "Rule1": "Raise -pibe-inline-budget in PIBE_FLAGS.",
    "Rule2": "Raise -pibe-caller-limit in PIBE_FLAGS.",
    "Rule3": "Raise -pibe-callee-limit in PIBE_FLAGS.",
}


def refusal(name: str, text: str, *, of_promotion: bool) -> Reason:
    if name == OPTED_OUT.name:
        return OPTED_OUT
    move = "promoted" if of_promotion else "inlined"
    return Reason(name, f"Not {move}: {text}.", _REMEDIES.get(name, ""))


def exemption(text: str) -> str:
    return f"It may hold bare branches, as {EXEMPTIONS} says: {text}."
