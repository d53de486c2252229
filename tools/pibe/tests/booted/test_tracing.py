# SPDX-License-Identifier: GPL-2.0
"""Test an optimised kernel that has tracers, kprobes, the BPF JIT, kCFI and IBT.

That kernel needs an object tree of its own, so only "make test-tracing" runs these tests.
"""

import hashlib
import json
import re
import subprocess
from collections import Counter
from typing import NamedTuple

import pytest

from pibe.lab.bench.counting import count
from pibe.lab.bench.image import Image
from pibe.lab.workloads import workload
from pibe_kbuild.profile import read_profile
from support.guest_scripts import BLOCK_SIZES, CALLS, COPY, TRACEFS
from support.kernel_files import symbols
from support.paths import DATA
from support.selftests import MACHINES, PIBE, parse_status

pytestmark = pytest.mark.tracing

SRSO_CPU = MACHINES["srso"][0]

# The driver checks each of its system calls.
UNDER_LOAD = """
cat {pibe}/status >/out/status.txt
mount -t tracefs tracefs {tracefs}
cd {tracefs}
echo 8192 >buffer_size_kb
(until [ -e /tmp/stop ]; do driver 500 lmbench >/dev/null; done) &
load=$!
follow_this_shell() {{
    echo $$ >set_ftrace_pid
    echo 1 >options/function-fork
}}
{script}
touch /tmp/stop
wait $load
"""


# dd calls each of these functions once for each block, and each returns the block's size. The key
# is the benchmark that calls them too.
ONCE_PER_BLOCK = {
    "read": ["__x64_sys_read", "ksys_read", "vfs_read", "read_zero"],
    "write": ["__x64_sys_write", "ksys_write", "vfs_write", "write_null"],
}

CHECKSUM = "seq 5000 | dd bs=100 status=none | md5sum"
RIGHT_CHECKSUM = hashlib.md5("".join(f"{n + 1}\n" for n in range(5000)).encode()).hexdigest()


class Switched(NamedTuple):
    function: str
    benchmark: str
    site: int


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def count_briefly(kernel, cmdline="", cpu=SRSO_CPU, prepare=""):
    # Calibrating the APIC timer takes the emulator several times as long as all the rest.
    options = {"cpu": cpu, "cmdline": f"noapictimer {cmdline}", "prepare": prepare}
    return count(kernel, ["lmbench"], divisor=500, **options)["lmbench"]


def bare_branches(kernel, counted):
    bare = sum((counts.bare for counts in counted.values()), Counter())
    return Image(kernel.vmlinux).describe(list(bare))


def function_of(location):
    return re.match(r"\w+", location)[0]


@pytest.fixture(scope="module")
def tracing(kernel):
    return kernel("tracing")


@pytest.fixture(scope="module")
def under_load(boot):
    """under_load(SCRIPT) runs SCRIPT in tracefs on two busy CPUs, and gives its files as text."""

    def run_script(script, cmdline=""):
        result = boot(
            "tracing",
            UNDER_LOAD.format(pibe=PIBE, tracefs=TRACEFS, script=script),
            files=workload.guest_programs(),
            cpu=SRSO_CPU,
            cpus=2,
            cmdline=cmdline,
        ).check()
        files = {path: content.decode() for path, content in result.files.items()}
        assert parse_status(files["status.txt"])["return-switches"].startswith("on")
        return files

    return run_script


@pytest.fixture(scope="module")
def switched(tracing):
    """Find a function of ONCE_PER_BLOCK whose return hit in a switch every time it was counted."""

    def is_return(site):
        bounds = f"--start-address={site}", f"--stop-address={site + 6}"
        return "<__x86_return_thunk>" in output_of("llvm-objdump", "-d", *bounds, tracing.vmlinux)

    counted, image = count_briefly(tracing), Image(tracing.vmlinux)
    for benchmark, functions in ONCE_PER_BLOCK.items():
        counts = counted[benchmark]
        hits = [
            site
            for site, entries in counts.switches.items()
            if entries == counts.iterations and not counts.thunks[site] and is_return(site)
        ]
        for site, (location, _) in zip(hits, image.describe(hits), strict=True):
            if function_of(location) in functions:
                return Switched(function_of(location), benchmark, site)
    pytest.fail(f"none of {ONCE_PER_BLOCK} returns by a switch")


@pytest.fixture(scope="module")
def inlined_by_pibe(tracing, workspace):
    """Return a filter that keeps the return addresses in inlined copies of profiled callees."""
    calls = {
        (edge.caller.rpartition(":")[2], edge.callee.rpartition(":")[2])
        for edge in read_profile(workspace.profile).counts
    }

    def keep(addresses):
        assert addresses
        symbolizer = "llvm-symbolizer", "--output-style=JSON", f"--obj={tracing.vmlinux}"
        answers = json.loads(output_of(*symbolizer, *(hex(address - 1) for address in addresses)))
        copies = []
        for address, answer in zip(addresses, answers, strict=True):
            *inner, outer = (frame["FunctionName"] for frame in answer["Symbol"])
            if any((outer, function) in calls for function in inner):
                copies.append(address)
        return copies

    return keep


def test_a_kretprobe_sees_every_switched_return(under_load, switched):
    # One probe at a time, so that the first reads a return address that nothing has replaced.
    script = "".join(
        f"""
        echo '{probe}' >kprobe_events
        echo 'comm == "dd"' >events/kprobes/{name}/filter
        echo 1 >events/kprobes/{name}/enable
        {COPY}
        echo 0 >events/kprobes/{name}/enable
        cat trace >/out/{name}
        echo >trace
        """
        for name, probe in {
            "entry": f"p:entry {switched.function} caller=$stack0:symbol",
            "exit": f"r64:exit {switched.function} value=$retval:s64",
        }.items()
    )
    files = under_load(script)

    callers = Counter(re.findall(r" caller=(\S+)", files["entry"]))
    assert list(callers.values()) == [CALLS * len(BLOCK_SIZES)]
    (caller,) = callers
    returns = re.findall(r"\[(\d+)\] .* exit: \((\S+) <- (\S+)\) value=(\S+)", files["exit"])
    assert Counter(returns) == {
        (f"{cpu:03}", caller, switched.function, str(size)): CALLS
        for cpu, size in enumerate(BLOCK_SIZES)
    }


def outermost_calls(graph):
    """Count the calls at depth 0, by task and function. Each exit must match its entry."""
    stacks, calls = {}, Counter()
    for task, event in re.findall(r"^ *\d+\) +(\S+) +\| +(.*)$", graph, re.MULTILINE):
        stack = stacks.setdefault(task, [])
        if entry := re.fullmatch(r"(\S+)\(\) \{", event):
            stack.append(entry[1])
            continue
        if leaf := re.fullmatch(r"(\S+)\(\);", event):
            function = leaf[1]
        else:
            function = re.fullmatch(r"\} /\* (\S+) \*/", event)[1]
            assert stack and stack.pop() == function, f"{task} left {function} out of turn"
        if not stack:
            calls[task, function] += 1
    assert not any(stacks.values()), f"calls never returned: {stacks}"
    return calls


@pytest.mark.parametrize(
    ("events", "fault"),
    [
        (["f() {", "g();"], "never returned"),
        (["g();", "} /* f */"], "out of turn"),
        (["f() {", "g() {", "} /* f */", "} /* g */"], "out of turn"),
    ],
)
def test_an_unbalanced_graph_would_not_pass(events, fault):
    with pytest.raises(AssertionError, match=fault):
        outermost_calls("".join(f" 0)  dd-7  |  {event}\n" for event in events))


def test_the_function_graph_is_balanced(under_load, switched):
    script = f"""
    follow_this_shell
    echo {switched.function} >set_graph_function
    echo function_graph >current_tracer
    for option in funcgraph-proc funcgraph-tail nofuncgraph-duration nofuncgraph-irqs; do
        echo $option >trace_options
    done
    {COPY}
    echo 0 >tracing_on
    grep ' dd-[0-9]* *|' trace >/out/graph

    # Now every function of every task.
    echo >set_graph_function
    echo >set_ftrace_pid
    echo >trace
    echo 1 >tracing_on
    {CHECKSUM} >/out/checksum
    echo 0 >tracing_on
    cat per_cpu/cpu*/stats >/out/stats
    echo nop >current_tracer
    """
    files = under_load(script)

    calls = outermost_calls(files["graph"])
    assert [(function, n) for (_, function), n in calls.items()] == [(switched.function, CALLS)] * 2
    assert files["checksum"].split()[0] == RIGHT_CHECKSUM
    assert min(map(int, re.findall(r"^entries: (\d+)", files["stats"], re.MULTILINE))) > 1000


def stack_traces(trace):
    stacks = re.findall(r"<stack trace>\n((?: => .*\n)+)", trace)
    return [re.findall(r" => (.*)", stack) for stack in stacks]


def test_function_stack_traces_reach_the_system_call_entry(under_load, switched):
    script = f"""
    follow_this_shell
    echo {switched.function} >set_ftrace_filter
    echo function >current_tracer
    echo 1 >options/func_stack_trace
    {COPY}
    echo 0 >tracing_on
    cat trace >/out/trace
    """
    stacks = stack_traces(under_load(script)["trace"])

    assert len(stacks) >= CALLS * len(BLOCK_SIZES)
    for stack in stacks:
        assert switched.function in stack
        assert stack[-2:] == ["do_syscall_64", "entry_SYSCALL_64_after_hwframe"]


@pytest.fixture(scope="module")
def kprobes(tracing, under_load):
    """Return the kprobe blacklist, and which of several trial probes tracefs accepted."""
    places = "vfs_read", "pibe_return_thunk", "pibe_fenced_return", "__pibe_switches_start+8"
    places += "__x86_indirect_thunk_r11", "srso_safe_ret"
    script = "cat /sys/kernel/debug/kprobes/blacklist >/out/blacklist\n"
    script += "".join(f"echo 'p {place}' >>kprobe_events || true\n" for place in places)
    script += "cat kprobe_events >/out/accepted"
    return under_load(script, cmdline="nokaslr")


def test_kprobes_in_thunks_and_stubs_are_refused(kprobes):
    assert [line.split()[1] for line in kprobes["accepted"].splitlines()] == ["vfs_read"]


@pytest.mark.parametrize(
    ("first", "end"),
    [
        ("__x86_indirect_thunk_array", "pibe_return_thunk"),
        ("pibe_return_thunk", "__pibe_thunks_end"),
        ("__pibe_switches_start", "__pibe_switches_end"),
    ],
    ids=["stock-thunks", "thunks", "stubs"],
)
def test_thunks_and_stubs_are_on_the_kprobe_blacklist(tracing, kprobes, first, end):
    """Check the blacklist itself, since register_kprobe() accepts more than tracefs does."""
    listed = symbols(tracing)
    at = dict(listed)
    exposed = set(range(at[first], at[end]))
    assert exposed
    for start, stop in re.findall(r"^0x(\w+)-0x(\w+)", kprobes["blacklist"], re.MULTILINE):
        exposed -= set(range(max(int(start, 16), at[first]), min(int(stop, 16), at[end])))
    assert not len(exposed), [name for name, address in listed if address in exposed]


def test_a_tracepoint_flips_in_inlined_copies(under_load, inlined_by_pibe):
    opens = 20
    script = f"""
    echo $$ >set_event_pid
    echo 1 >options/stacktrace
    echo 1 >options/sym-addr
    exec 3>tracing_on
    for state in 0 1 0; do
        echo 0 >&3
        echo $state >events/kmem/enable
        echo >trace
        echo 1 >&3
        for _ in {"x " * opens}; do : </dev/null; done
        echo 0 >&3
        sed '/^#/d' trace >/out/$((phase += 1))
    done
    """
    files = under_load(script, cmdline="nokaslr")

    assert files["1"] == files["3"] == ""
    # Each open() takes one buffer for its path, and gives it back.
    assert len(re.findall(r"kmem_cache_alloc: .* bytes_req=4096 ", files["2"])) == opens
    assert len(re.findall(r"kmem_cache_free: .* name=names_cache", files["2"])) == opens

    tracepoints = {
        next(frame for frame in stack if "trace" not in frame) for stack in stack_traces(files["2"])
    }
    assert inlined_by_pibe([int(re.search(r"<(\w+)>", frame)[1], 16) for frame in tracepoints])


@pytest.mark.parametrize("mode", ["none", "full"])
def test_a_static_call_flips_in_inlined_copies(under_load, inlined_by_pibe, mode):
    """cond_resched() is a static call, which preempt=full turns off."""
    script = f"""
    echo __cond_resched >set_ftrace_filter
    echo 1 >options/sym-addr
    echo function >current_tracer
    {COPY}
    # The driver in the background truncates its file in /tmp, which this one would have mapped.
    unshare -m sh -ec 'mount -t tmpfs tmpfs /tmp; driver 500 lmbench >/dev/null'
    echo 0 >tracing_on
    sed -n 's/.* <-//p' trace | sort -u >/out/callers
    """
    files = under_load(script, cmdline=f"nokaslr preempt={mode}")
    callers = [int(address, 16) for address in re.findall(r"<(\w+)>", files["callers"])]

    if mode == "full":
        assert files["callers"] == ""
    else:
        assert inlined_by_pibe(callers)


@pytest.mark.parametrize(
    ("options", "tracer", "trampoline"),
    [
        ("ftrace_filter={}", "function", None),
        # This one starts before the kernel has chosen its return thunk.
        ("ftrace_filter={} ftrace=function", "function", None),
        ("ftrace_filter={}", "function_graph", "return_to_handler"),
        ("kprobe_event=r,{}", "nop", "arch_rethook_trampoline"),
    ],
    ids=["function", "function-from-boot", "function_graph", "kretprobe"],
)
def test_tracers_execute_no_bare_branch(tracing, switched, options, tracer, trampoline):
    start = f"mount -t tracefs tracefs {TRACEFS}\necho {tracer} >{TRACEFS}/current_tracer"
    counted = count_briefly(tracing, options.format(switched.function), prepare=start)
    assert bare_branches(tracing, counted) == []

    counts = counted[switched.benchmark]
    if trampoline:
        # The return address is the trampoline's, so the switch misses.
        assert counts.thunks[switched.site] == counts.switches[switched.site] == counts.iterations
        entries = Image(tracing.vmlinux).describe(list(counts.thunks))
        assert trampoline in {function_of(location) for location, _ in entries}
    else:
        # ftrace has generated its trampoline, beyond the kernel's image.
        assert generated_thunk_entries(tracing, counts)
        assert counts.switches[switched.site] == counts.iterations
        assert not counts.thunks[switched.site]


def generated_thunk_entries(tracing, counts):
    """Return the sites in generated code, beyond the kernel's image, that often entered a thunk."""
    end = dict(symbols(tracing))["_end"]
    return [site for site, n in counts.thunks.items() if site > end and n >= counts.iterations / 4]


@pytest.mark.parametrize("machine", ["no-thunk", "its", "call-depth"])
def test_bpf_programs_execute_no_bare_branch(tracing, monkeypatch, machine):
    with_bpf = workload.compile_c("-static", DATA / "with_bpf.c")
    programs = {**workload.guest_programs(), "bin/with_bpf": with_bpf}
    monkeypatch.setattr(workload, "guest_programs", lambda: programs)
    prepare = 'sysctl -qw net.core.bpf_jit_enable=1; driver() { with_bpf /bin/driver "$@"; }'
    cpu, cmdline, _ = MACHINES[machine]
    counted = count_briefly(tracing, cmdline, cpu=cpu, prepare=prepare)

    assert bare_branches(tracing, counted) == []
    # The filter's return, the tail call, and two returns in each of its two targets.
    assert len(generated_thunk_entries(tracing, counted["null"])) == 6


def test_a_kprobe_on_any_instruction_executes_no_bare_branch(tracing, switched):
    """Kprobes steps, boosts, emulates or optimises an instruction, depending on its kind."""
    listing = output_of(
        "llvm-objdump", f"--disassemble-symbols={switched.function}", tracing.vmlinux
    )
    addresses = [int(address, 16) for address in re.findall(r"^(ffff\w+):", listing, re.MULTILINE)]
    places = [f"{switched.function}+{address - addresses[0]}" for address in addresses]
    spaced = [
        *places[::-1][:: max(len(places) // 12, 1)],
        f"{switched.function}+{switched.site - addresses[0]}",
    ]
    prepare = f"""
    mount -t tracefs tracefs {TRACEFS}
    for place in {" ".join(spaced)}; do
        echo "p $place" 2>/dev/null >>{TRACEFS}/kprobe_events || true
    done
    echo 1 >{TRACEFS}/events/kprobes/enable
    sleep 1
    """
    counted = count_briefly(tracing, prepare=prepare)

    assert bare_branches(tracing, counted) == []
    thunked = Image(tracing.vmlinux).describe(list(counted[switched.benchmark].thunks))
    assert any("kprobe" in function_of(location) for location, _ in thunked)
