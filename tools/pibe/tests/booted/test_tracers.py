# SPDX-License-Identifier: GPL-2.0
"""Test that each way of attaching to an inlined function shows the same calls as on stock Linux.

test_hot_calls.py tries the four usual ways on many functions. Here are the others.
"""

from functools import partial
from itertools import islice, takewhile

import pytest
from iced_x86 import Decoder, FlowControl, Mnemonic

from support import attachments
from support.attachments import COUNT, COUNT_SHORT_STEPS, TALLY, events, function_tracer, location
from support.call_counts import Comparison, Experiment
from support.traceable import VMLINUX, by_heat, hottest, parts, places

pytestmark = pytest.mark.fleet

# These are inlined on the fleet kernel, and the workload calls them.
FUNCTION, OTHER_FUNCTION = "vfs_read", "do_filp_open"
SYSTEM_CALL, SECURITY_HOOK = "__x64_sys_sendmsg", "security_inode_getattr"
MODULE = "overlay"

# With retpolines, stock Linux itself no longer makes the workload's calls of these functions.
BYPASSED_UNDER_THUNKS = {
    # INDIRECT_CALL_1() makes the calls direct, and the compiler inlines them within the file.
    "ip_generic_getfrag",
    "simple_copy_to_iter",
    # release_sock() grows too large to be inlined into this, which is then inlined itself.
    "sockopt_release_sock",
    # nft_ct_get_fast_eval() takes its place.
    "nft_ct_get_eval",
}

# The buffer must hold all the calls of one round of the workload.
LARGE_BUFFER = "echo 8192 >buffer_size_kb"


@pytest.fixture(scope="module")
def compare(kernel):
    """compare(TRACERS, ...) runs that Experiment on both kernels."""
    baseline, fleet = kernel("fleet-baseline"), kernel("fleet")

    def run(tracers, **options):
        # built/test_traceable.py judges the functions that only one kernel has.
        unshared = frozenset(traced_functions(baseline) ^ traced_functions(fleet))
        ignored = frozenset(name for name, _ in unshared) | BYPASSED_UNDER_THUNKS
        return Comparison(Experiment(tracers, ignored=ignored, **options), baseline, fleet)

    return run


def traced_functions(kernel):
    return {
        (function.name, function.source)
        for part in parts(kernel).values()
        for function in part.functions
        if function.is_traced
    }


def always(script):
    return lambda _kernel: script


def probe_at_offset(kernel):
    """Probe the last instruction that every call is sure to run, whatever the compiler did."""
    [(part, entry)] = places(kernel, FUNCTION)
    _ftrace_entry, *rest = Decoder(64, part.binary.read(entry, 256), ip=entry)
    # A NOP may be a static key, and so become a jump.
    *_, last = takewhile(
        lambda each: each.flow_control == FlowControl.NEXT and each.mnemonic != Mnemonic.NOP, rest
    )
    return events(f"p:seen/call {location(part, last.ip)}")


def probe_again(script):
    """Disable a kprobe, check that its gates close, and enable it again."""
    pause = "echo 0 >events/seen/enable; observe gates after; echo 1 >events/seen/enable"
    return lambda kernel: script(kernel).replace(COUNT, f"{pause}; {COUNT}")


def probe_at_entry(_kernel, name=FUNCTION):
    return events(f"p:seen/call {name}")


def outlast_ftrace(kernel):
    """Attach a kprobe and ftrace, which share one entry. Detach only ftrace before counting."""
    visit = f"echo {FUNCTION} >set_ftrace_filter; {function_tracer('true')}"
    return probe_at_offset(kernel).replace(COUNT, f"{visit}; {COUNT}; echo >set_ftrace_filter")


def inject_by_fmod_ret(kernel):
    return f"with_probe fmod_ret {attachments.btf_id(kernel, SECURITY_HOOK)} observe failures"


GRAPH = f"""
echo 1 >max_graph_depth
echo {FUNCTION} >set_graph_function
{function_tracer(COUNT_SHORT_STEPS, "function_graph")}
echo >set_graph_function
"""

# For each way: its script, and a function whose gates it must open.
WAYS = {
    "kprobe at an offset": (probe_at_offset, FUNCTION),
    "kprobe enabled again": (probe_again(probe_at_entry), FUNCTION),
    "kprobe at an offset enabled again": (probe_again(probe_at_offset), FUNCTION),
    "kprobe that outlasts ftrace": (outlast_ftrace, FUNCTION),
    "kprobe_multi": (always(f"with_probe kprobe_multi {FUNCTION} observe count bpf"), FUNCTION),
    "fprobe": (always(events(f"f:seen/call {FUNCTION}")), FUNCTION),
    "fprobe on return": (always(events(f"f:seen/call {FUNCTION}%return")), FUNCTION),
    "set_graph_function": (always(GRAPH), FUNCTION),
    "function tracer": (always(f"{LARGE_BUFFER}; {function_tracer(TALLY)}"), FUNCTION),
    "bpf_override_return": (
        always(f"with_probe override {SYSTEM_CALL} observe failures"),
        SYSTEM_CALL,
    ),
    "fmod_ret": (inject_by_fmod_ret, SECURITY_HOOK),
}


@pytest.fixture(scope="module")
def untraced(kernel):
    """Hot library functions. They are compiled without an ftrace entry, but take kprobes."""
    vmlinux = parts(kernel("fleet-baseline"))[VMLINUX]

    def is_untraced(name):
        match vmlinux.binary.code_named(name):
            case [at]:
                return at not in vmlinux.traced and vmlinux.source_at(at).startswith("lib/")
        return False

    return list(islice(filter(is_untraced, by_heat(kernel("fleet"))), 10))


@pytest.fixture(scope="module")
def calls(compare, untraced):
    tracers = {way: script for way, (script, _) in WAYS.items()}
    return compare(tracers | {name: partial(probe_at_entry, name=name) for name in untraced})


def check(calls, key, *opened):
    assert calls.faults([key]) == {}
    assert calls.seen[key].total
    # A single function must be exact. A tally has hundreds, and a few of those may differ.
    print("inexact:", *calls.inexact(key))
    assert len(calls.inexact(key)) <= len(calls.seen[key].counts) // 20
    assert set(opened) <= set(calls.seen[key].during)


@pytest.mark.parametrize("way", WAYS)
def test_a_way_of_attaching_shows_the_same_calls(calls, way):
    check(calls, way, WAYS[way][1])


def test_an_offset_shows_as_many_calls_as_the_entry(calls):
    assert calls.seen["kprobe at an offset"].total == calls.seen["fprobe"].total


def test_a_function_without_an_ftrace_entry_shows_the_same_calls(calls, untraced):
    assert calls.faults(untraced) == {}
    assert any(calls.seen[name].total and calls.seen[name].during == [name] for name in untraced)


def test_a_kprobe_in_a_slow_path_attaches_to_its_function(kernel):
    """Stock Linux has no slow paths, so here is nothing to compare with."""
    fleet = kernel("fleet")
    vmlinux = parts(fleet)[VMLINUX]
    hot = hottest(fleet, kernel("fleet-baseline"), 200)
    tracers = {}
    for name in hot:
        paths = [s for s in vmlinux.binary.functions if s.name.startswith(f"{name}.part.slow")]
        if paths:
            probes = (f"p:seen/call {location(vmlinux, path.address)}" for path in paths)
            tracers[name] = always(events(*probes))
    seen = Experiment(tracers).run(fleet, tracers)
    assert {name: (set(each.during), each.after) for name, each in seen.items()} == {
        name: ({name}, []) for name in tracers
    }
    assert any(each.total for each in seen.values())


def test_tracers_on_the_command_line_show_the_same_calls(compare, untraced):
    probes = f"p:seen/entry,{OTHER_FUNCTION};p:seen/untraced,{untraced[0]}"
    detach = "echo nop >current_tracer; echo 0 >events/seen/enable"
    calls = compare(
        {"boot": always(f"{COUNT}; {detach}")},
        cmdline=f"ftrace=function ftrace_filter={FUNCTION} kprobe_event={probes}",
    )
    check(calls, "boot", FUNCTION, OTHER_FUNCTION)


@pytest.mark.parametrize("chosen", ["", f":mod:{MODULE}"], ids=["everything", "one module"])
def test_a_module_that_is_loaded_under_the_function_tracer_shows_the_same_calls(
    kernel, compare, chosen
):
    start = f"{LARGE_BUFFER}; echo 0 >tracing_on; echo {chosen} >set_ftrace_filter"
    calls = compare(
        {"load": always(f"{TALLY}; echo nop >current_tracer")},
        early=f"{start}; echo function >current_tracer",
    )
    check(calls, "load")
    seen = calls.seen["load"]
    module = parts(kernel("fleet"))[MODULE]
    assert any(module.traced_named(name) and name in seen.counts for name in seen.during)
