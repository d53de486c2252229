# SPDX-License-Identifier: GPL-2.0
"""Test attaching to inlined functions and detaching, 10,000 times, under load on four CPUs."""

import random

import pytest
from iced_x86 import Decoder, FlowControl, Mnemonic

from pibe.explain.decisions import read_decisions
from pibe.lab import guest
from pibe.lab.workloads import workload
from support import attachments, live_patches
from support.guest_scripts import TRACEFS
from support.paths import DATA
from support.selftests import PIBE, as_text
from support.traceable import VMLINUX, by_heat, parts

pytestmark = pytest.mark.fleet

TURNS = {
    "entry": 1500,
    "return": 500,
    "offset": 3400,
    "other_offset": 3400,
    "ftrace": 1000,
    "fentry": 100,
    "patch": 100,
}
MODULE = "overlay"
WITH_PROBE = (
    DATA / "with_probe.c",
    workload.SOURCES / "driver/fixtures.c",
    "-lbpf",
    "-lelf",
    "-lz",
)

# Detaching waits for grace periods, so they are made short.
CMDLINE = "nokaslr rcupdate.rcu_expedited=1 loglevel=5"


def hot_and_inlined(kernel, part, number):
    """Return the hottest functions of a part that are inlined, and that every way can name."""
    record = kernel.decisions
    if part.name != VMLINUX:
        record = kernel.modules / f".{part.name}.ko.pibe-decisions"
    rows = read_decisions(record).rows.values()
    inlined = {row.callee for each in rows for row in each if row.inlined}
    return [
        name
        for name in by_heat(kernel)
        if name in inlined and part.traced_named(name) and len(part.binary.symbols[name]) == 1
    ][:number]


def plain_instruction(part, name, chance):
    """Choose the address of an instruction after the entry, where a kprobe may well be allowed."""
    code = part.binary.extent_of(name)
    _entry, *rest = Decoder(64, part.binary.read(code.start, len(code)), ip=code.start)
    plain = [e for e in rest if e.flow_control == FlowControl.NEXT and e.mnemonic != Mnemonic.NOP]
    return chance.choice(plain[:20]).ip if plain else code.start


def plan(kernel):
    """Return a script that defines the kprobes, and for each way the commands of its turns."""
    chance = random.Random(1)
    vmlinux, module = parts(kernel)[VMLINUX], parts(kernel)[MODULE]
    built_in, in_module = hot_and_inlined(kernel, vmlinux, 40), hot_and_inlined(kernel, module, 5)
    assert (len(built_in), len(in_module)) == (40, 5)
    functions = [(vmlinux, name) for name in built_in] + [(module, name) for name in in_module]

    # fentry refuses a function that returns a structure, which a typedef may hide.
    results = {name: vmlinux.prototypes[name][0].text.rpartition(" -> ")[2] for name in built_in}
    scalar = [name for name in built_in if results[name].startswith(("void", "int", "ptr"))]

    script = attachments.number_entries(built_in)
    choices = {
        "ftrace": [f"by_ftrace {name}" for name in built_in],
        "fentry": [f"by_fentry {attachments.btf_id(kernel, name)}" for name in scalar],
        "patch": [f"by_patch object={part.name} function={name}" for part, name in functions],
    }
    for way, kind in ("entry", "p"), ("return", "r"), ("offset", "p"), ("other_offset", "p"):
        for part, name in functions:
            at = plain_instruction(part, name, chance) if "offset" in way else None
            where = attachments.location(part, at or part.binary.address_of(name))
            script += f"echo {kind}:{way}/{name} {where} >>kprobe_events\n"
        choices[way] = [f"toggle_event {way}/{name}" for name in built_in]
        choices[way] += [f"toggle_module_event {way}/{name}" for name in in_module]
    return script, {way: chance.choices(choices[way], k=turns) for way, turns in TURNS.items()}


def test_nothing_goes_wrong(kernel):
    fleet = kernel("fleet")
    prepare, turns = plan(fleet)
    files = {
        **workload.guest_programs(),
        **live_patches.files(fleet),
        **{name: fleet.modules / name for name in ("exportfs.ko", f"{MODULE}.ko")},
        **{f"plan/{way}": "\n".join([*each, ""]).encode() for way, each in turns.items()},
        "live-patches.sh": live_patches.FUNCTIONS.encode(),
        "bin/with_probe": workload.compile_c("-static", *WITH_PROBE),
        "bin/churn": DATA / "churn.sh",
    }
    script = f"""
    mount -t tracefs tracefs {TRACEFS}
    cd {TRACEFS}
    insmod /exportfs.ko
    {prepare}
    churn
    awk '{{ hits += $2 }} END {{ print hits }}' kprobe_profile >/out/hits
    cat {PIBE}/attached >/out/attached
    """
    result = guest.boot(fleet.image, script, files=files, cpus=4, cmdline=CMDLINE, timeout=3600)
    left = as_text(result.check().files)
    done = {name: text.count("\n") for name, text in left.items()}
    print(done, left["hits"], result.output)

    assert "failed" not in left
    assert {way: done[way] for way in TURNS} == TURNS
    assert left["attached"] == ""
    assert min(done["driver"], done["pipe"], done["modules"]) > 10
    assert int(left["hits"]) > sum(TURNS.values())
