# SPDX-License-Identifier: GPL-2.0
"""Random bodies for functions, free of undefined behaviour.

All arithmetic is unsigned, every index is in range, nothing is read before it is written, no
pointer outlives its local, and no address is printed. Each statement makes at most one call whose
order matters.
"""

from itertools import count
from typing import NamedTuple

# The most calls that one entry of a function may lead to, apart from recursion.
MAX_CALLS = 300
MAX_DEPTH = 3


class Scope(NamedTuple):
    """What a statement may use."""

    # Each leads to four initialised words.
    pointers: tuple
    # Statements that leave the scope.
    exits: tuple
    counters: tuple = ()
    depth: int = 0
    # The most times that it runs for one entry of the function.
    runs: int = 1
    is_slow: bool = False

    def inner(self, **changes):
        return self._replace(depth=self.depth + 1, **changes)


class Body:
    """The text of one function, with the calls that it makes."""

    def __init__(self, random, function, program):
        self.random, self.function, self.program = random, function, program
        self.numbers = count()
        # Locals that live as long as the function does.
        self.locals = []
        # The callee, the kind of call, and whether it is on a slow path.
        self.calls = []
        self.cost = 1
        # LLVM is boldest with a local if all that touches memory is on one slow path.
        self.is_quiet = random.random() < 0.15

        scope = Scope(pointers=("p", program.table), exits=("goto out;", self.leave("r + 1")))
        if self.is_quiet:
            text = random.choice((self.carried_local, self.carried_local, self.slow_path))(scope)
        else:
            text = self.statements(scope, random.randint(1, 3))
        self.text = (
            f"{function.signature.prologue} word r = a ^ {random.randrange(99)};\n"
            f"{' '.join(self.locals)}\n{{\n{text}\n}}\nout: {self.ending(scope)}"
        )

    def name(self, stem):
        return f"{stem}{next(self.numbers)}"

    def leave(self, value):
        return f"return {self.function.signature.wrap.format(value)};"

    def ending(self, scope):
        if self.may_touch_memory(scope) and self.random.random() < 0.4:
            return self.leave(self.call_expression(scope))
        return self.leave("r + b")

    def may_touch_memory(self, scope):
        return scope.is_slow or not self.is_quiet

    def scalar(self, scope):
        return self.random.choice(("a", "b", "r", "r", *scope.counters))

    def element(self, scope):
        index = self.random.choice((self.random.randrange(4), f"{self.scalar(scope)} % WORDS"))
        return f"{self.pointer(scope)}[{index}]"

    def pointer(self, scope):
        """The innermost locals are the likeliest."""
        return self.random.choice(scope.pointers + scope.pointers[-1:] * 2)

    def value(self, scope):
        one, other = self.scalar(scope), self.scalar(scope)
        if self.may_touch_memory(scope) and self.random.random() < 0.3:
            other = self.element(scope)
        number = self.random.randrange(1, 8)
        return self.random.choice(
            (one, f"({one} + {other})", f"({one} * 5 ^ {other})", f"({one} + {number})")
        )

    def condition(self, scope):
        """It holds about half the time, whatever the compiler is told."""
        return f"{self.value(scope)} & {1 << self.random.randrange(3)}"

    def statements(self, scope, number):
        return "\n".join(self.statement(scope) for _ in range(number))

    def statement(self, scope):
        kinds = {
            self.assignment: 2,
            self.access: 4,
            self.call: 6,
            self.assembly: 1,
            self.wide_result: 1,
            self.odd_frame: 0.5,
            self.early_exit: min(scope.depth, 2),
        }
        compound = {
            self.slow_path: 5,
            self.loop: 3,
            self.choice: 2,
            self.scoped_local: 5,
            self.retry: 6,
            self.carried_local: 1,
            self.private_table: 1,
            self.asm_goto: 2,
            self.shared_assembly: 1,
        }
        if scope.depth < MAX_DEPTH:
            kinds |= {kind: weight / 6**scope.depth for kind, weight in compound.items()}
        return self.random.choices(list(kinds), list(kinds.values()))[0](scope)

    def assignment(self, scope):
        return f"{self.random.choice('abrr')} += {self.value(scope)};"

    def access(self, scope):
        return self.random.choice(
            (
                f"{self.element(scope)} = {self.value(scope)};",
                f"r += {self.element(scope)};",
                f"r ^= touch({self.pointer(scope)});",
                f"__builtin_memmove({self.pointer(scope)}, {self.pointer(scope)} + 1, 24);",
                f"r += touch_copy({self.value(scope)});",
                "r += touch_lent();",
                "scribble();",
            )
        )

    def wide_result(self, scope):
        """Values that take more than one register, where a slow path may have to return them."""
        return self.random.choice(
            (
                f"if (__builtin_mul_overflow(r, {self.value(scope)}, &r)) b++;",
                f"r += (unsigned __int128)r * {self.value(scope)} >> 64;",
            )
        )

    def assembly(self, scope):
        return self.random.choice(
            (
                "ASM_CALL(r);",
                f'asm volatile("incq %0" : "+m" ({self.element(scope)}));',
                'asm("jmp 1f; ud2; 1: rolq $7, %0" : "+r" (r));',
            )
        )

    def call_expression(self, scope):
        """Only calls that use up fuel may lead back to this function."""
        program, random = self.program, self.random
        callees = [f for f in program.finished if self.cost + scope.runs * f.cost < MAX_CALLS]
        is_recursive = random.random() < 0.1
        if is_recursive:
            callees = program.functions
        if not callees:
            return f"note({self.value(scope)})"

        first = random.choice(callees)
        targets, kind, called = [first], "direct", first.name
        if random.random() < 0.4:
            targets += [f for f in callees if f.signature == first.signature and f is not first]
            kind, called = "indirect", program.pointer_to(targets, self.scalar(scope))
        self.calls += [(target, kind, scope.is_slow) for target in targets]
        call = first.signature.call.format(
            f=called, a=self.value(scope), b=self.value(scope), p=self.pointer(scope)
        )
        if is_recursive:
            return f"({program.fuel} ? {program.fuel}--, (word){call} : r)"
        self.cost += scope.runs * max(target.cost for target in targets)
        return call

    def call(self, scope):
        return f"r = {self.call_expression(scope)};"

    def early_exit(self, scope):
        hint = self.random.choice(("", "likely", "unlikely"))
        return f"if ({hint}({self.condition(scope)})) {self.random.choice(scope.exits)}"

    def slow_statements(self, scope):
        """Enough code to be worth a function of its own."""
        inner = scope.inner(is_slow=True)
        parts = [self.statement(inner) for _ in range(self.random.randint(0, 2))]
        parts.append(f"r = {'note(' * 10}r{')' * 10};")
        self.random.shuffle(parts)
        return "\n".join(parts)

    def slow_path(self, scope, first=""):
        # Without a hint, only the profile can show that it is slow.
        hint = self.random.choice(("unlikely", "unlikely", "unlikely", ""))
        return f"if ({hint}({self.condition(scope)})) {{\n{first}{self.slow_statements(scope)}\n}}"

    def repeat(self, scope, trips, most, make_body):
        counter = self.name("i")
        inner = scope.inner(
            counters=(*scope.counters, counter),
            exits=(*scope.exits, "break;", "continue;"),
            runs=scope.runs * most,
        )
        return (
            f"for (word {counter} = 0; {counter} < {trips}; {counter}++) {{\n{make_body(inner)}\n}}"
        )

    def loop(self, scope, make_body=None):
        """LLVM unrolls the short ones, and a local in them then has several lives."""
        trips, most = self.random.choice(((2, 2), (2, 2), (f"{self.scalar(scope)} % 4 + 3", 6)))
        make_body = make_body or (lambda inner: self.statements(inner, 2))
        return self.repeat(scope, trips, most, make_body)

    def choice(self, scope):
        inner = scope.inner()
        return (
            f"switch ({self.value(scope)} % 5) {{\n"
            f"case 0: case 3: {{ {self.statement(inner)} }}\n"
            f"case 1: {{ {self.statement(inner)} }} break;\n"
            f"default: {{ {self.statement(inner)} }}\n}}"
        )

    def scoped_local(self, scope, make_body=None):
        name, first = self.name("x"), self.value(scope)
        declaration, pointer = self.random.choice(
            (
                (f"word {name}[WORDS] = {{ {first}, 7, b, 9 }};", name),
                (f"struct block {name} = {{ {{ {first} }} }};", f"{name}.words"),
                (
                    f"word {name}[WORDS]; {name}[0] = {name}[2] = {first};"
                    f" {name}[1] = {name}[3] = 1;",
                    name,
                ),
            )
        )
        if self.random.random() < 0.25:
            declaration += f" LEND({self.name('earlier')}, {pointer});"
        use = self.random.choice(
            (
                f"r ^= touch({pointer});",
                f"r ^= touch({pointer});",
                f"r += {pointer}[r % WORDS];",
                f"r += mix_apart({pointer}, {self.pointer(scope)}, r);",
            )
        )
        inner = scope._replace(pointers=(*scope.pointers, pointer))
        if make_body:
            return f"{{\n{declaration}\n{make_body(inner, use)}\n}}"
        parts = [
            self.statement(inner.inner()),
            self.random.choice((use, self.slow_path(inner, use))),
        ]
        self.random.shuffle(parts)
        return f"{{\n{declaration}\n{parts[0]}\n{parts[1]}\n}}"

    def retry(self, scope):
        """A loop that nearly always ends at once, so that its later rounds are a slow path."""

        def attempt(inner, use):
            way_out = self.random.choice(("break;", self.random.choice(inner.exits)))
            return (
                f"if (likely({self.condition(inner)})) {way_out}\n"
                f"{use}\n{self.slow_statements(inner)}"
            )

        return self.loop(scope, lambda inner: self.scoped_local(inner, attempt))

    def carried_local(self, scope):
        """A local that only a slow path uses, to find what it left there the last time."""
        name, filled = self.name("seen"), self.name("filled")
        declaration = f"word {name}[WORDS], {filled} = 0;"
        if self.random.random() < 0.5:
            self.locals.append(declaration)
            declaration = ""
        step = (
            f"if ({filled}) r += {name}[({filled} - 1) % WORDS];\n{name}[{filled}++ % WORDS] = r;\n"
        )
        if self.random.random() < 0.5:
            step = f"scribble();\n{step}"
        loop = self.repeat(scope, "(b | 4) % 8 + 1", 8, lambda inner: self.slow_path(inner, step))
        return f"{{\n{declaration}\n{loop}\n}}"

    def private_table(self, scope):
        """The slow path gets a pointer into a global whose address goes nowhere else."""
        one, other = (f"{self.program.private}[{name} % WORDS]" for name in ("a", "b"))
        overlap = f"{one} = 1; {other} = 2; r += {one};\n"
        return f"r += {one}++;\n{self.slow_path(scope, overlap)}"

    def asm_goto(self, scope):
        taken, done = self.name("taken"), self.name("done")
        jump = self.random.choice((f"JUMP_IF({self.value(scope)}", "STEP_OR_JUMP(r"))
        return (
            f"{jump}, {taken});\n{self.assignment(scope)}\ngoto {done};\n"
            f"{taken}: {{\n{self.slow_statements(scope)}\n}}\n{done}:;"
        )

    def shared_assembly(self, scope):
        """LLVM moves what both sides begin or end with out of the branch, piece by piece."""
        slow, fast = [self.slow_statements(scope), "ASM_CALL(r);"], ["sink++;", "ASM_CALL(b);"]
        if self.random.random() < 0.5:
            slow, fast = slow[::-1], fast[::-1]
        return (
            f"if (unlikely({self.condition(scope)})) {{\n{' '.join(slow)}\n}}"
            f" else {{\n{' '.join(fast)}\n}}"
        )

    def odd_frame(self, scope):
        name = self.name("x")
        return self.random.choice(
            (
                f"{{ word *{name} = __builtin_alloca(sizeof(struct block) + r % 32);"
                f" __builtin_memcpy({name}, p, sizeof(struct block)); r += touch({name}); }}",
                f'{{ void *{name} = __builtin_return_address(0); asm("" : "+r" ({name}));'
                f" r += !{name}; }}",
                f"goto *(r & 1 ? &&{name}_odd : (void *volatile){{ &&{name} }});"
                f" {name}_odd: r++; {name}:;",
                "if (unlikely(note(r) == 1)) __builtin_trap();",
                "a |= 1; __builtin_assume(a != 0);",
            )
        )
