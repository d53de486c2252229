# SPDX-License-Identifier: GPL-2.0
"""The half of described_cpu that runs inside gdb: follow plan.json, and write seen.json."""

import json
import time
from pathlib import Path

import gdb

INSTRUCTION_SIZE = 2  # of CPUID and RDMSR


def read(register):
    return int(gdb.selected_frame().read_register(register)) % 2**64


def low_half(register):
    return read(register) % 2**32


def write(register, value):
    gdb.execute(f"set ${register} = {value:#x}")


def current_cpu():
    return gdb.selected_thread().num - 1


def stop_at(address):
    return gdb.Breakpoint(f"*{address:#x}", internal=True)


class Impersonator:
    def __init__(self, plan):
        self.plan = plan
        self.writes = []
        self.reached = []
        # By CPU and the address after a CPUID: the breakpoint there, and the bits to add.
        self.unanswered = {}

    def cpuid(self):
        bits = [
            (register, bit)
            for leaf, subleaf, register, bit in self.plan["cpuid_bits"]
            if leaf == low_half("rax") and subleaf in (None, low_half("rcx"))
        ]
        # A single step does not reliably end after the instruction when several CPUs run.
        after = read("rip") + INSTRUCTION_SIZE
        if bits and (current_cpu(), after) not in self.unanswered:
            self.unanswered[current_cpu(), after] = stop_at(after), bits

    def answer_cpuid(self, stop, bits):
        stop.delete()
        for register, bit in bits:
            write(register, read(register) | 1 << bit)

    def rdmsr(self):
        value = dict(self.plan["msr_values"]).get(low_half("rcx"))
        if value is not None:
            write("rax", value % 2**32)
            write("rdx", value >> 32)
            write("rip", read("rip") + INSTRUCTION_SIZE)

    def wrmsr(self):
        value = low_half("rdx") << 32 | low_half("rax")
        self.writes.append((current_cpu(), low_half("rcx"), value))

    def run(self):
        instructions, probes = dict(self.plan["instructions"]), dict(self.plan["probes"])
        for address in [*instructions, *probes, self.plan["end"]]:
            stop_at(address)
        while (address := read("rip")) != self.plan["end"]:
            if answer := self.unanswered.pop((current_cpu(), address), None):
                self.answer_cpuid(*answer)
            if address in probes:
                self.reached.append(probes[address])
            if address in instructions:
                getattr(self, instructions[address])()
            gdb.execute("continue")
        return {"writes": self.writes, "reached": self.reached}


# QEMU starts after gdb. The test ends gdb if it never does.
while not Path("socket").exists():
    time.sleep(0.05)
gdb.execute("set breakpoint always-inserted on")
gdb.execute("target remote ./socket")
try:
    seen = Impersonator(json.loads(Path("plan.json").read_text())).run()
    Path("seen.json").write_text(json.dumps(seen))
finally:
    # Also after an error, so that the guest ends and the test finds no seen.json.
    gdb.execute("detach")
