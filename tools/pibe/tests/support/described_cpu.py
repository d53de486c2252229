# SPDX-License-Identifier: GPL-2.0
"""Boot a kernel on a CPU with speculation controls, of which QEMU's emulator offers none.

gdb stops the unchanged kernel at its CPUID, RDMSR and WRMSR instructions and plays the CPU's
part. It lets go at the first system call, by which time every CPU is up and the text is patched.
"""

import json
import re
import subprocess
import tempfile
from dataclasses import dataclass
from enum import IntFlag
from functools import cache
from pathlib import Path

from iced_x86 import Decoder, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register
from iced_x86 import RegisterExt as Registers

from pibe.image.binary import Binary
from pibe.lab.guest import Result
from pibe.support.programs import require

CPUS = 2

MSR_SPEC_CTRL = 0x48
MSR_ARCH_CAPABILITIES = 0x10A
MSR_EFER = 0xC0000080

# Leaf, subleaf (None if it has none), register and bit.
CPUID_BITS = {
    "spec_ctrl": (7, 0, "rdx", 26),
    "stibp": (7, 0, "rdx", 27),
    "arch_capabilities": (7, 0, "rdx", 29),
    "rrsba_ctrl": (7, 2, "rdx", 2),
    "bhi_ctrl": (7, 2, "rdx", 4),
    "amd_ibpb": (0x80000008, None, "rbx", 12),
    "amd_ibrs": (0x80000008, None, "rbx", 14),
    "amd_stibp": (0x80000008, None, "rbx", 15),
    "autoibrs": (0x80000021, None, "rax", 8),
    "ibpb_brtype": (0x80000021, None, "rax", 28),
}

# The mitigations that a system call may run on its way in.
ENTRY_SEQUENCES = ("clear_bhb_loop", "entry_ibpb")


class ArchCap(IntFlag):
    RDCL_NO = 1 << 0
    IBRS_ALL = 1 << 1
    RSBA = 1 << 2
    MDS_NO = 1 << 5
    RRSBA = 1 << 19
    ITS_NO = 1 << 62


class SpecCtrl(IntFlag):
    IBRS = 1 << 0
    STIBP = 1 << 1
    RRSBA_DIS_S = 1 << 6
    BHI_DIS_S = 1 << 10


EFER_AUTOIBRS = 1 << 21


@dataclass(frozen=True)
class Cpu:
    model: str
    """The argument of QEMU's -cpu."""
    features: tuple[str, ...]
    """What CPUID reports besides, as keys of CPUID_BITS."""
    arch_capabilities: int = 0


@dataclass(frozen=True)
class Observed:
    """The state of the machine as the first system call enters C."""

    result: Result
    spec_ctrl: list[SpecCtrl]
    """Each CPU's last write to IA32_SPEC_CTRL."""
    autoibrs: list[bool]
    """The bit in each CPU's last write to EFER."""
    sequences: set[str]
    """Those of ENTRY_SEQUENCES that have run."""


def observe(boot, vmlinux, cpu, cmdline):
    """Call `boot` with the options of guest.boot() that put `vmlinux` on `cpu`."""
    with tempfile.TemporaryDirectory(prefix="pibe-gdb-") as scratch:
        work = Path(scratch)
        plan = {
            **_find_stops(vmlinux),
            "cpuid_bits": [CPUID_BITS[name] for name in cpu.features],
            "msr_values": [(MSR_ARCH_CAPABILITIES, cpu.arch_capabilities)],
        }
        (work / "plan.json").write_text(json.dumps(plan))
        script = Path(__file__).with_name("described_cpu_gdb.py")
        command = [require("gdb", "gdb"), "-nx", "-batch-silent", "-x", script]
        with subprocess.Popen(command, cwd=work, stdin=subprocess.DEVNULL) as gdb:
            try:
                result = boot(
                    cpu=cpu.model,
                    cpus=CPUS,
                    cmdline=f"nokaslr {cmdline}",
                    qemu_args=["-S", "-gdb", f"unix:{work / 'socket'},server=on,wait=off"],
                )
            finally:
                gdb.kill()
        record = work / "seen.json"
        assert record.exists(), f"gdb saw no system call; is {vmlinux} the kernel that booted?"
        seen = json.loads(record.read_text())

    written = {(number, msr): value for number, msr, value in seen["writes"]}
    return Observed(
        result,
        [SpecCtrl(written.get((number, MSR_SPEC_CTRL), 0)) for number in range(CPUS)],
        [bool(written.get((number, MSR_EFER), 0) & EFER_AUTOIBRS) for number in range(CPUS)],
        set(seen["reached"]),
    )


# Each instruction's name, the register that selects its leaf or MSR, and the values that matter.
_INTERCEPTED = {
    Mnemonic.CPUID: ("cpuid", Register.RAX, {leaf for leaf, *_ in CPUID_BITS.values()}),
    Mnemonic.RDMSR: ("rdmsr", Register.RCX, {MSR_ARCH_CAPABILITIES}),
    Mnemonic.WRMSR: ("wrmsr", Register.RCX, {MSR_SPEC_CTRL, MSR_EFER}),
}
# These take the leaf or the MSR from a table or an argument, or may have inlined one that does.
_GENERIC = {"get_cpu_cap", "init_scattered_cpuid_features", "msr_set_bit"}
# So do these, which a paravirtualised kernel calls for all of them.
_GENERIC |= {"native_cpuid", "native_read_msr"}
_THEIR_OPCODES = re.compile(rb"\x0f[\xa2\x32\x30]")


@cache
def _find_stops(vmlinux):
    binary = Binary(vmlinux)
    instructions = []
    for function in binary.functions:
        code = binary.read(function.address, function.size)
        if _THEIR_OPCODES.search(code):
            instructions += _find_instructions(code, function)
    return {
        "instructions": instructions,
        "probes": [(binary.address_of(name), name) for name in ENTRY_SEQUENCES],
        "end": binary.address_of("do_syscall_64"),
    }


def _find_instructions(code, function):
    """Yield (address, mnemonic) for each CPUID, RDMSR or WRMSR at which gdb has to stop.

    Each breakpoint slows the whole boot, so those that use another leaf or MSR are left out.
    """
    info = InstructionInfoFactory()
    constants = {}
    for instruction in Decoder(64, code, ip=function.address):
        if instruction.mnemonic in _INTERCEPTED:
            name, selector, wanted = _INTERCEPTED[instruction.mnemonic]
            value = constants.get(selector)
            if value in wanted or (value is None and function.name in _GENERIC):
                yield instruction.ip, name
        for used in info.info(instruction).used_registers():
            if used.access not in (OpAccess.READ, OpAccess.COND_READ):
                constants.pop(Registers.full_register(used.register), None)
        if instruction.mnemonic == Mnemonic.MOV and instruction.op1_kind == OpKind.IMMEDIATE32:
            constants[Registers.full_register(instruction.op0_register)] = instruction.immediate32
