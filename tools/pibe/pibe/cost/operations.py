# SPDX-License-Identifier: GPL-2.0
"""The operations that are timed, under the names that the timer and the module use."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Operation:
    description: str
    over: str = ""
    """The probe that does the same work without protection. Its time is subtracted."""


def _return(description: str) -> Operation:
    return Operation(f"return: {description}", "bare_return")


def _call(description: str) -> Operation:
    return Operation(f"indirect call: {description}", "bare_call")


# The stock return thunks, by the prefix of their probes. Where several are asked for, the first
# is the one that runs.
STOCK_THUNKS = {
    "safe_": "safe-RET",
    "depth_": "call depth tracking",
    "placed_": "Retbleed or ITS thunk",
}

OPERATIONS = {
    "bare_return": Operation("call and return, unprotected"),
    "bare_call": Operation("indirect call and return, unprotected"),
    **{f"{stock}return": _return(name) for stock, name in STOCK_THUNKS.items()},
    "return_retpoline": _return("return retpoline"),
    "lvi_return": _return("LVI fence"),
    "defended_return": _return("all defences"),
    **{
        f"{stock}defended_return": _return(f"all defences and {name}")
        for stock, name in STOCK_THUNKS.items()
    },
    "return_switch_hit": _return("switch, hit on the first arm"),
    "return_switch_wide": Operation("return: switch, hit among 16 arms", "bare_wide"),
    "return_switch_miss": _return("switch, miss after 4 arms"),
    "aligned_call": _call("ITS thunk"),
    "lfence_call": _call("lfence and jump"),
    "retpoline": _call("retpoline"),
    **{f"{stock}retpoline": _call(f"retpoline and {name}") for stock, name in STOCK_THUNKS.items()},
    "defended_call": _call("all defences"),
    **{
        f"{stock}defended_call": _call(f"all defences and {name}")
        for stock, name in STOCK_THUNKS.items()
    },
    "call_switch_hit": _call("switch, hit on the first arm"),
    "call_switch_miss": _call("switch, miss after 4 arms"),
    "lfence": Operation("lfence, with nothing in flight"),
    "verw": Operation("verw, in user mode"),
    "rsb_fill": Operation("filling the RSB"),
    "bhb_clear": Operation("clearing the branch history"),
    "system_call": Operation("getppid() on the running kernel"),
    "ssbd": Operation("store-bypass disable: a load behind a slow store", "store_bypass"),
    "cr3_switch": Operation("a write to CR3; PTI makes two for each entry"),
    "ibpb": Operation("indirect branch prediction barrier"),
    "ibrs": Operation("setting IBRS and restoring it"),
    "kernel_verw": Operation("verw, in kernel mode"),
}
