# SPDX-License-Identifier: GPL-2.0
"""Scripts for a call_counts.Experiment. Each attaches one tracer, counts and detaches."""

from support.traceable import VMLINUX, places

COUNT = "observe count buffer"
# These are for tracers that hook every function. Under those, the last step outlasts a tick.
COUNT_SHORT_STEPS = f"{COUNT} process"
TALLY = "observe tally process"


def number_entries(names):
    """Return a script that saves the numbers of those functions' ftrace entries, for ftrace().

    Given a name, set_ftrace_filter looks up the name of every entry, which is too slow to repeat.
    """
    return f"""
    printf '%s\\n' {" ".join(names)} >/tmp/wanted
    mkdir /tmp/entries
    awk 'NR == FNR {{ wanted[$1]; next }} $1 in wanted {{ print FNR >("/tmp/entries/" $1) }}' \\
        /tmp/wanted available_filter_functions
    """


def function_tracer(script=COUNT, tracer="function"):
    return f"echo {tracer} >current_tracer; {script}; echo nop >current_tracer"


def ftrace(_kernel, name):
    return f"cat /tmp/entries/{name} >set_ftrace_filter; {function_tracer()}"


def events(*definitions, script=COUNT):
    """Attach the dynamic events that `definitions` describe. They must be in the group "seen"."""
    return f"""
    if printf '%s\\n' {" ".join(f"'{each}'" for each in definitions)} >dynamic_events; then
        echo 1 >events/seen/enable
        {script}
        echo 0 >events/seen/enable
    else
        echo refused
    fi
    echo >dynamic_events
    """


def location(part, address):
    """Spell an address for a kprobe: by name and offset, unless the name is ambiguous."""
    function = part.binary.function_at(address)
    if part.name != VMLINUX:
        return f"{part.name}:{function.name}+{address - function.address}"
    if len(part.binary.symbols[function.name]) > 1:
        return hex(address)
    return f"{function.name}+{address - function.address}"


def _probes(kind, kernel, name):
    return events(*(f"{kind}:seen/call {location(*place)}" for place in places(kernel, name)))


def kprobe(kernel, name):
    return _probes("p", kernel, name)


def kretprobe(kernel, name):
    # The number is how many calls may be under way at once. Sleeping tasks use some of them up.
    return _probes("r100", kernel, name)


def btf_id(kernel, name):
    part, _ = places(kernel, name)[0]
    return f"{part.name}:{part.prototypes[name][0].id}"


def fentry(kernel, name):
    return f"with_probe fentry {btf_id(kernel, name)} observe count bpf"
