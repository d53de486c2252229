# SPDX-License-Identifier: GPL-2.0
"""Test that the timer and the module of "pibe cost" run the instructions they claim to time."""

import os
import re
import shutil
import subprocess

import pytest
from elftools.elf.elffile import ELFFile
from iced_x86 import Decoder, FlowControl, Formatter, FormatterSyntax

from pibe.cost import privileged, timing
from pibe.cost.operations import OPERATIONS
from pibe.lab import guest_programs
from pibe.support.errors import PibeError
from pibe.support.programs import require, run, search_path
from support.described_cpu import Cpu, observe
from support.paths import DATA

PRIVILEGED = {"cr3_switch", "ibpb", "ibrs", "kernel_verw"}
BYPASS = {"ssbd", "store_bypass"}


@pytest.fixture(scope="module")
def timer(tmp_path_factory):
    return timing.build_timer(tmp_path_factory.mktemp("timer"))


def way(program, symbol):
    """Return the mnemonics from `symbol` to the first return, through direct jumps and calls."""
    formatter, mnemonics = Formatter(FormatterSyntax.INTEL), []
    with program.open("rb") as file:
        elf = ELFFile(file)
        address = elf.get_section_by_name(".symtab").get_symbol_by_name(symbol)[0]["st_value"]
        while mnemonics[-1:] != ["ret"]:
            file.seek(next(elf.address_offsets(address)))
            instruction = Decoder(64, file.read(15), ip=address).decode()
            mnemonics.append(formatter.format_mnemonic(instruction).split()[0])
            follows = (FlowControl.CALL, FlowControl.UNCONDITIONAL_BRANCH)
            taken = instruction.flow_control in follows
            address = instruction.near_branch_target if taken else instruction.next_ip
    return " ".join(mnemonics)


# The table of returns in Documentation/pibe/defences.rst.
@pytest.mark.parametrize(
    ("probe", "instructions"),
    {
        "bare_return": "call ret",
        "placed_return": "call jmp ret",
        "safe_return": "call jmp call lea ret",
        "return_retpoline": "call jmp call lea ret",
        "lvi_return": "call jmp shl lfence ret",
        "defended_return": "call jmp call lea shl lfence ret",
        "placed_defended_return": "call jmp call lea shl lfence jmp ret",
        "safe_defended_return": "call jmp shl lfence jmp call lea ret",
        "depth_defended_return": "call sar jmp shl je jmp call lea shl lfence ret",
        "retpoline": "mov call call mov ret",
        "safe_retpoline": "mov call call mov jmp call lea ret",
        "defended_call": "mov call call mov jmp shl lfence ret",
        "safe_defended_call": "mov call call mov jmp shl lfence jmp call lea ret",
    }.items(),
)
def test_a_probe_takes_the_kernels_way(timer, probe, instructions):
    assert way(timer, f"probe_{probe}") == instructions


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_either_compiler_times_everything(compiler, monkeypatch, tmp_path):
    monkeypatch.setenv("CC", f"{require(compiler, compiler)} -Wall -Werror")
    readings = timing.parse_round(run([timing.build_timer(tmp_path)]))

    references = {operation.over for operation in OPERATIONS.values()} - {""}
    assert set(readings) == (set(OPERATIONS) - PRIVILEGED) | references | {"cycle", "second"}
    # Whether store bypass can be controlled depends on the machine.
    assert all(reading > 0 for name, reading in readings.items() if name not in BYPASS)


def test_a_switch_that_goes_the_wrong_way_is_not_timed(monkeypatch, tmp_path):
    sources = shutil.copytree(timing._KERNEL_SOURCES, tmp_path / "sources")
    emitter = sources / "switch/emit.c"
    emitter.write_text(emitter.read_text().replace("emit_u32(e, target)", "emit_u32(e, ~target)"))
    monkeypatch.setattr(timing, "_KERNEL_SOURCES", sources)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(PibeError, match="timer died of signal"):
        run([timing.build_timer(tmp_path)])


@pytest.mark.parametrize(
    ("compiler", "message"),
    [("no-such-cc", "CC names no-such-cc"), ("false", "needs GCC or Clang")],
)
def test_an_unusable_compiler_is_named(compiler, message, monkeypatch, tmp_path):
    monkeypatch.setenv("CC", compiler)
    with pytest.raises(PibeError, match=message):
        timing.build_timer(tmp_path)


IBPB, IBRS, XEN_PV = 1, 2, 4
REFUSED = "the CPU or hypervisor refused the MSR"


def build_on_made_up_cpu(work, edit=lambda source: source):
    privileged.write_source(work)
    source = work / "pibe_cost.c"
    source.write_text(edit(re.sub(r"#include .*", "", source.read_text())))
    host = DATA / "cost_module_host.c"
    run([*timing.find_compiler(), "-I", work, host, "-o", work / "module"])
    return lambda *arguments: timing.parse_round(run([work / "module", *map(str, arguments)]))


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    return build_on_made_up_cpu(tmp_path_factory.mktemp("module"))


@pytest.mark.parametrize("spec_ctrl", [0, 1, 0x446, 1 << 40])
def test_the_module_times_each_operation_and_restores_the_cpu(load, spec_ctrl):
    seen = load(IBPB | IBRS, spec_ctrl, 0)
    assert (seen["cr3_switch"], seen["ibpb"], seen["ibrs"]) == (200, 1000, 100)
    assert seen["violations"] == 0


def test_a_module_that_leaves_ibrs_set_is_noticed(tmp_path):
    load = build_on_made_up_cpu(tmp_path, lambda s: s.replace("CTRL, low, h", "CTRL, low | 1, h"))
    assert load(IBRS, 0, 0)["violations"] > 0


def test_the_module_touches_nothing_that_the_cpu_lacks(load):
    seen = load(XEN_PV, 0, 0)
    assert (seen["writes"], seen["cr3_writes"]) == (0, 0)
    assert "Xen" in seen["cr3_switch"]
    assert seen["ibpb"].endswith("lacks IBPB") and seen["ibrs"].endswith("lacks IBRS")


@pytest.mark.parametrize(("feature", "name"), [(IBPB, "ibpb"), (IBRS, "ibrs")])
def test_the_module_stops_at_a_fault(load, feature, name):
    seen = load(feature, 0x2, 3)
    assert (seen[name], seen["violations"]) == (REFUSED, 0)
    assert seen["writes"] <= 4


@pytest.mark.defences
def test_nothing_is_timed_under_emulation(boot, timer):
    files = {"bin/timer": timer, **guest_programs.libraries([timer])}
    readings = timing.parse_round(boot("defended", "timer", files=files).check().output)
    assert "defended_return" in readings
    assert set(readings.values()) == {"the CPU is emulated"}


@pytest.mark.defences
def test_the_module_loads_with_and_without_speculation_controls(boot, kernel, objects_of, tmp_path):
    privileged.write_source(tmp_path)
    with objects_of("defended") as objects:
        # Turn the plugin off: the last kernel linked in that tree may have had counters or a
        # profile.
        variables = "LLVM=1", f"M={tmp_path}", "CONFIG_PIBE_PLUGIN="
        command = ["make", "-s", "-C", objects, *variables, "modules"]
        subprocess.run(command, check=True, env={**os.environ, "PATH": search_path()})
    script = f"""
    insmod pibe_cost.ko
    for file in {privileged.PARAMETERS}/*; do echo "${{file##*/}} $(cat $file)"; done
    rmmod pibe_cost
    """

    def boot_and_load(**options):
        files = {"pibe_cost.ko": tmp_path / "pibe_cost.ko"}
        return boot("defended", script, files=files, **options).check()

    ran = dict.fromkeys(PRIVILEGED, "it ran, but the CPU is emulated")
    lacking = {name: f"the CPU or hypervisor lacks {name.upper()}" for name in ("ibpb", "ibrs")}
    assert timing.parse_round(boot_and_load().output) == ran | lacking

    cpu = Cpu("EPYC-Milan", ("amd_ibpb", "amd_ibrs"))
    observed = observe(boot_and_load, kernel("defended").vmlinux, cpu, "")
    assert timing.parse_round(observed.result.output) == ran
