# SPDX-License-Identifier: GPL-2.0
"""Test the guards of promoted calls, in machine code that has been through the whole LTO link.

A guess is `cmp $target, pointer` with its branch. On the side where the two are equal, a guard
repeats the compare, and moves poison into each pointer argument if they differ after all.
"""

import os
import re
import shutil
import subprocess
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import pytest

from pibe.support.programs import require, run
from pibe_kbuild.profile import read_profile
from support.paths import REPOSITORY

INPUTS = REPOSITORY / "scripts/pibe/plugin/test/Inputs"
POISON = -0x100000
IMAGE_BASE = 0x200000
ARGUMENTS = ("%rdi", "%rsi", "%rdx", "%rcx", "%r8", "%r9")
WRITES_NO_OPERAND = re.compile(r"cmp[bwlq]?$|test|bt[wlq]?$|push|nop|j|call")
KEEPS_FLAGS = re.compile(r"mov|cmov|lea|set|push|pop|nop|not|bswap")


def llvm(program):
    return require(program, "llvm-22")


def whole_register(operand):
    if match := re.fullmatch(r"%(r\d+)[dwb]|%e?([abcd])[xlh]|%e?(si|di|bp)l?", operand):
        return f"%{match[1]}" if match[1] else f"%r{match[2]}x" if match[2] else f"%r{match[3]}"
    return operand


@dataclass(frozen=True)
class Instruction:
    address: int
    name: str
    operands: tuple

    @property
    def destination(self):
        if self.name.startswith(("j", "call")) and self.operands[0].startswith("0x"):
            return int(self.operands[0], 16)
        return None

    @property
    def compared_with(self):
        if self.name == "cmpq" and self.operands[0].startswith("$"):
            return int(self.operands[0][1:], 16) % 2**64
        return None

    def writes(self, location):
        # Code reads any other register after a call only if the callee keeps it.
        if self.name.startswith("call"):
            return location == "%rax"
        if not self.operands or WRITES_NO_OPERAND.match(self.name):
            return False
        return whole_register(self.operands[-1]) == location


class Function:
    def __init__(self, name, address, listing):
        self.name, self.address, self.listing = name, address, listing

    @cached_property
    def code(self):
        lines = re.findall(r"^ *(\w+):\s+(\w+)[ \t]*([^#<\n]*)", self.listing, re.MULTILINE)
        return [
            Instruction(int(address, 16), name, tuple(re.findall(r"(?:\(.*?\)|[^, ])+", operands)))
            for address, name, operands in lines
        ]

    @cached_property
    def index_at(self):
        return {insn.address: index for index, insn in enumerate(self.code)}

    def successors(self, index):
        """Yield the instructions that may run after this one, the fall-through first."""
        insn = self.code[index]
        if insn.name not in ("jmp", "jmpq", "retq", "int3") and index + 1 < len(self.code):
            yield index + 1
        if insn.name.startswith("j") and insn.destination in self.index_at:
            yield self.index_at[insn.destination]

    @cached_property
    def predecessors(self):
        sources = defaultdict(list)
        for index in range(len(self.code)):
            for successor in self.successors(index):
                sources[successor].append(index)
        return sources

    def origins(self, location, index, path=()):
        """What a register or stack slot may hold before an instruction, through any copies.

        Each origin is a constant, the instruction that made the value, or the location that held
        it on entry. With a `path` that leads to the instruction, execution has come that way.
        """
        found, seen = set(), set()
        pending = [(location, index, path.index(index) if path else 0)]
        while pending:
            location, index, step = state = pending.pop()
            if state in seen:
                continue
            seen.add(state)
            if index == 0:
                found.add(location)
            for previous in [path[step - 1]] if step else self.predecessors[index]:
                insn = self.code[previous]
                source = insn.operands[0] if insn.name == "movq" else ""
                if not insn.writes(location):
                    pending.append((location, previous, max(step - 1, 0)))
                elif re.fullmatch(r"%r\w+|\w*\(%rsp\)", source):
                    pending.append((source, previous, max(step - 1, 0)))
                else:
                    found.add(int(source[1:], 16) if source.startswith("$") else insn)
        return found

    def flag_users(self, compare):
        """Yield the instructions after a compare, up to the first that may change the flags."""
        for index in range(compare + 1, len(self.code)):
            yield index
            if not KEEPS_FLAGS.match(self.code[index].name):
                return

    def guesses(self, targets):
        """Yield each guess as its compare and branch."""
        for index, insn in enumerate(self.code):
            if insn.compared_with in targets:
                users = [self.code[user].name for user in self.flag_users(index)]
                if users[-1] in ("je", "jne") and not any(n.startswith("cmov") for n in users):
                    yield index, index + len(users)

    def arm(self, branch):
        """Return the path from a guess's branch, on the equal side, up to the first call."""
        insn = self.code[branch]
        index = branch + 1 if insn.name == "jne" else self.index_at.get(insn.destination)
        path = [branch]
        while index is not None and index not in path:
            path.append(index)
            if self.code[index].name.startswith("call"):
                break
            index = next(self.successors(index), None)
        return path


def disassemble(binary):
    listing = run([llvm("llvm-objdump"), "-d", "--no-show-raw-insn", binary])
    parts = re.split(r"^(\w+) <(.*)>:$", listing, flags=re.MULTILINE)[1:]
    return [
        Function(parts[i + 1], int(parts[i], 16), parts[i + 2]) for i in range(0, len(parts), 3)
    ]


def poisoning_moves(function, guess, arm):
    """Yield the arm's 64-bit moves of poison that depend on a second compare of the pointer."""
    target, operand = function.code[guess].compared_with, function.code[guess].operands[1]
    pointer = function.origins(operand, guess)
    for compare in (index for index in arm if function.code[index].compared_with == target):
        compared = function.origins(function.code[compare].operands[1], compare, arm)
        if compared != pointer:
            continue
        for index in function.flag_users(compare):
            insn = function.code[index]
            if insn.name != "cmovneq":
                continue
            if function.origins(insn.operands[0], index, arm) == {POISON}:
                yield index


def find_fault(function, guess, branch, pointers):
    """Return what is wrong with the guard, if anything. `pointers` are argument numbers."""
    arm = function.arm(branch)
    moves = [function.code[index] for index in poisoning_moves(function, guess, arm)]
    if len(moves) < len(pointers):
        return f"{len(moves)} of {len(pointers)} pointers are poisoned"
    if function.code[arm[-1]].destination == function.code[guess].compared_with:
        for register in (ARGUMENTS[number] for number in pointers):
            if not function.origins(register, arm[-1], arm) <= set(moves):
                return f"{register} is passed unguarded"
    return None


def check_guards(functions, pointers_by_target):
    """Return the number of guesses, and the faults among them."""
    checked, faults = 0, []
    for function in functions:
        immediates = re.findall(r"cmpq\s+\$(-?0x\w+),", function.listing)
        if not any(int(number, 16) % 2**64 in pointers_by_target for number in immediates):
            continue
        for guess, branch in function.guesses(pointers_by_target):
            checked += 1
            compare = function.code[guess]
            pointers = pointers_by_target[compare.compared_with]
            if fault := find_fault(function, guess, branch, pointers):
                faults.append(f"{function.name}+{compare.address - function.address:#x}: {fault}")
    return checked, faults


CALLERS = """
typedef long op(long *a, long n, long *b);
ATTRIBUTES long hot(long *a, long n, long *b) { return *a * n + *b; }

long plain(long *a, long n, long *b, op *f) { return f(a, n, b) ^ 1; }
long tail(long *a, long n, long *b, op *f) { return f(a, n, b); }
long loop(long *a, long n, long *b, op *f)
{
	long sum = 0;

	while (n--)
		sum += f(a, n, b);
	return sum;
}
"""
SHAPES = ("plain", "tail", "loop")
HOT_POINTERS = (0, 2)

# Calls SHAPE with a target that was not profiled. If the guess is forced to go the wrong way,
# hot() gets arguments that were meant for cold().
MAIN = r"""
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

typedef long op(long *a, long n, long *b);
long plain(long *, long, long *, op *), tail(long *, long, long *, op *),
     loop(long *, long, long *, op *);

static long cold(long *a, long n, long *b) { return 0; }

static void report(int signal, siginfo_t *info, void *context)
{
	dprintf(1, "fault at %ld", (long)info->si_addr);
	_exit(0);
}

int main(int argc, char **argv)
{
	typeof(plain) *shape = *argv[1] == 'p' ? plain : *argv[1] == 't' ? tail : loop;
	long secret = 1234, zero = 0;

	sigaction(SIGSEGV, &(struct sigaction){ .sa_sigaction = report, .sa_flags = SA_SIGINFO }, 0);
	printf("%s", shape(&zero, 1, &secret, cold) > 1 ? "leaked" : "called cold");
}
"""


class Program:
    def __init__(self, path):
        self.path = path

    @property
    def functions(self):
        return {function.name: function for function in disassemble(self.path)}

    def faults(self):
        functions = self.functions
        pointers = {functions["hot"].address: HOT_POINTERS}
        results = [check_guards([functions[shape]], pointers) for shape in SHAPES]
        assert all(checked for checked, _ in results)
        return [fault for _, faults in results for fault in faults]

    def patch(self, function, index, rewrite):
        """Replace an instruction's bytes by rewrite(bytes)."""
        start, end = (insn.address - IMAGE_BASE for insn in function.code[index : index + 2])
        content = bytearray(self.path.read_bytes())
        content[start:end] = rewrite(bytes(content[start:end]))
        self.path.write_bytes(content)

    def mispredict(self, shape):
        functions = self.functions
        function = functions[shape]
        for _, branch in function.guesses({functions["hot"].address}):
            # The lowest bit of the opcode inverts the condition.
            self.patch(function, branch, lambda old: flip(old, 1 if old[0] == 0x0F else 0, 1))

    def run(self, shape):
        return run([self.path, shape], timeout=10)


def flip(code, index, bits):
    return code[:index] + bytes([code[index] ^ bits]) + code[index + 1 :]


@pytest.fixture(scope="module")
def plugin(kernel, workspace, tmp_path_factory):
    kernel("profile")
    built = workspace.objects / "thunks/scripts/pibe/pibe.so"
    return shutil.copy(built, tmp_path_factory.mktemp("plugin"))


@pytest.fixture(params=[False, True], ids=["called", "inlined"])
def inlined(request):
    return request.param


@pytest.fixture
def link(plugin, inlined, tmp_path):
    def with_policy(policy):
        clang = require("clang", "clang-22")
        (tmp_path / "a.c").write_text(CALLERS)
        (tmp_path / "main.c").write_text(MAIN)
        edges = (f"1000\ta.c:{shape}\ta.c:hot\t0\tindirect\n" for shape in SHAPES)
        (tmp_path / "profile").write_text("".join(edges))

        attributes = "-DATTRIBUTES=" + ("" if inlined else "__attribute__((noinline))")
        run([clang, f"@{INPUTS}/kernel.flags", attributes, "-c", "a.c"], cwd=tmp_path)
        flags = f"-pibe-root={tmp_path} -pibe-profile=profile -pibe-policy={policy}"
        subprocess.run(
            [llvm("ld.lld"), f"--load-pass-plugin={plugin}", "-r", "a.o", "-o", "linked.o"],
            cwd=tmp_path,
            env={**os.environ, "PIBE_FLAGS": f"{flags} -pibe-min-budget=100000"},
            check=True,
        )
        # With this layout, an instruction's offset in the file is its address minus IMAGE_BASE.
        layout = ["-no-pie", "-fuse-ld=lld", f"-Wl,--image-base={IMAGE_BASE},-z,separate-code"]
        run([clang, *layout, "main.c", INPUTS / "runtime.s", "linked.o"], cwd=tmp_path)

        program = Program(tmp_path / "a.out")
        for shape in SHAPES:
            assert ("<hot>" not in program.functions[shape].listing) == inlined
        return program

    return with_policy


def test_promoted_calls_are_guarded(link):
    assert link("guarded").faults() == []


def test_check_fails_on_the_paper_policy(link):
    faults = link("paper").faults()
    assert {fault.partition("+")[0] for fault in faults} == set(SHAPES)
    assert all(fault.endswith("0 of 2 pointers are poisoned") for fault in faults)


@pytest.mark.parametrize(
    ("offset", "rewrite"),
    [
        pytest.param(0, lambda old: b"\x90" * len(old), id="cmovne removed"),
        pytest.param(0, lambda old: flip(old, 0, 0x08), id="32-bit cmovne"),
        pytest.param(0, lambda old: flip(old, 2, 0x01), id="cmove"),
        pytest.param(0, lambda old: flip(old, 3, 0x01), id="no poison"),
        pytest.param(-1, lambda old: b"\x90" * len(old), id="compare removed"),
        pytest.param(-1, lambda old: flip(old, 2, 0x02), id="other pointer compared"),
        pytest.param(-1, lambda old: flip(old, 3, 0x01), id="other target compared"),
    ],
)
def test_check_fails_on_a_damaged_guard(link, offset, rewrite):
    program = link("guarded")
    function = program.functions["plain"]
    first_move = [insn.name for insn in function.code].index("cmovneq")
    program.patch(function, first_move + offset, rewrite)
    assert [fault.partition("+")[0] for fault in program.faults()] == ["plain"]


def unguarded_uses(program):
    """Return the memory accesses that use a pointer which has not passed a guard.

    The callers access no memory themselves, so every access comes from the inlined hot().
    """
    return [
        (shape, insn)
        for shape in SHAPES
        for function in [program.functions[shape]]
        for index, insn in enumerate(function.code)
        for base in re.findall(r"\((%r(?!sp|ip)\w+)", " ".join(insn.operands))
        if not insn.name.startswith(("lea", "nop"))
        and function.origins(base, index) & {ARGUMENTS[number] for number in HOT_POINTERS}
    ]


@pytest.mark.parametrize("inlined", [True], ids=["inlined"])
def test_inlined_target_uses_no_pointer_before_its_guard(link):
    assert unguarded_uses(link("guarded")) == []
    assert {shape for shape, _ in unguarded_uses(link("paper"))} == set(SHAPES)


@pytest.mark.parametrize(
    ("policy", "outcome"), [("guarded", f"fault at {POISON}"), ("paper", "leaked")]
)
def test_target_of_a_wrong_guess_sees_poison(link, policy, outcome):
    program = link(policy)
    for shape in SHAPES:
        assert program.run(shape) == "called cold"
        program.mispredict(shape)
        assert program.run(shape) == outcome


def dereferenced_arguments(bitcode, names):
    """Yield each function that the file defines, with the arguments that it reads through."""
    patterns = "|".join(map(re.escape, names))
    text = run([llvm("llvm-extract"), "-S", "-o", "-", f"--rfunc=^({patterns})$", bitcode])
    for name, body in re.findall(
        r"^define .*?@(\w+)\(.*?\n(.*?)^}", text, re.MULTILINE | re.DOTALL
    ):
        bases = dict(re.findall(r"%(\d+) = getelementptr [^@\n]*?, ptr %(\d+)\b", body))
        used = [bases.get(n, n) for n in re.findall(r"= load [^@\n]*?, ptr %(\d+)\b", body)]
        first_local = min(map(int, re.findall(r"^ +%(\d+) = ", body, re.MULTILINE)), default=99)
        yield name, sorted(n for n in set(map(int, used)) if n < min(first_local, len(ARGUMENTS)))


def compared_functions(functions):
    names = {function.address: function.name for function in functions}
    listing = "".join(function.listing for function in functions)
    compares = {int(n, 16) % 2**64 for n in re.findall(r"cmpq\s+\$(-0x\w+),", listing)}
    return {names[address] for address in compares if address in names}


def test_promoted_calls_in_the_kernel_are_guarded(kernel, workspace):
    functions = disassemble(kernel("pibe").vmlinux)
    addresses = defaultdict(list)
    for function in functions:
        addresses[function.name].append(function.address)
    # Leave out the compares that the kernel's source makes itself, as in INDIRECT_CALL().
    promoted = compared_functions(functions) - compared_functions(
        disassemble(kernel("defended").vmlinux)
    )

    names_by_object = defaultdict(set)
    for edge in read_profile(workspace.profile).counts:
        file, _, name = edge.callee.rpartition(":")
        if edge.kind == "indirect" and name in promoted and len(addresses[name]) == 1:
            names_by_object[workspace.objects / "thunks" / f"{file.removesuffix('.c')}.o"].add(name)
    pointers = {
        addresses[name][0]: arguments
        for bitcode, names in names_by_object.items()
        if bitcode.is_file()
        for name, arguments in dereferenced_arguments(bitcode, names)
        if arguments
    }

    checked, faults = check_guards(functions, pointers)
    assert faults == []
    assert checked >= 100

    for function in functions:
        function.listing = function.listing.replace("cmovneq", "nop")
        vars(function).pop("code", None)
    assert len(check_guards(functions, pointers)[1]) >= checked
