# SPDX-License-Identifier: GPL-2.0
"""A C program and a profile of it, from a seed. The profile has nothing to do with what runs."""

from random import Random

from signatures import PLAIN, UNUSUAL
from statements import Body

# The calls that may lead back to a function that is running, in a whole program.
FUEL = 6
ROUNDS = 12

# The powers of ten between which an edge's count lies. Below 1, the count is 0.
HOT, ANY, COLD = (4, 8), (-1, 8), (-4, 5)

QUALIFIERS = {"": 8, "static": 8, "noinline": 1, "__weak": 0.5, "__sched": 1, "__lockfunc": 1}


class Function:
    def __init__(self, name, signature, qualifier):
        self.name, self.signature = name, signature
        self.header = (
            f"{qualifier} {signature.convention} {signature.result} {name}({signature.parameters})"
        )
        self.body = None

    @property
    def cost(self):
        return self.body.cost


class Program:
    """All its names start with the seed, so that many programs can share a file."""

    def __init__(self, seed):
        self.seed, self.random = seed, Random(f"program {seed}")
        self.prefix = f"p{seed}_"
        self.table, self.private, self.fuel = (
            self.prefix + name for name in ("table", "private", "fuel")
        )
        self.globals = [
            f"static word {self.table}[WORDS], {self.private}[WORDS], {self.fuel} = {FUEL};"
        ]

        signatures = [PLAIN, self.random.choice([PLAIN, *UNUSUAL])]
        self.functions = [
            Function(
                f"{self.prefix}f{number}",
                self.random.choice(signatures),
                self.random.choices(list(QUALIFIERS), list(QUALIFIERS.values()))[0],
            )
            for number in range(self.random.randint(2, 3))
        ]
        self.finished, self.choosers = [], []
        for function in self.functions:
            function.body = Body(self.random, function, self)
            self.finished.append(function)

        self.source = self._source()
        self.profile = self._profile()

    def pointer_to(self, targets, index):
        """An expression that gives one of the targets, in a way that the compiler cannot see."""
        name, first = f"{self.prefix}pointers{len(self.globals)}", targets[0].name
        if self.random.random() < 0.7:
            listed = ", ".join(target.name for target in targets)
            self.globals.append(f"typeof({first}) *{name}[] = {{ {listed} }};")
            return f"{name}[{index} % {len(targets)}]"
        # Inlining this shows the target of a call that may have been promoted already.
        self.globals.append(
            f"typeof({first}) *{name}(word n) {{ return n ? {first} : {targets[-1].name}; }}"
        )
        self.choosers.append(name)
        return f"{name}({self.random.randrange(2)})"

    def _source(self):
        # A static function with one caller would be inlined whole, and never split.
        firsts = [(f, "note(i)") for f in self.functions]
        firsts += [(f, self.random.randrange(16)) for f in self.functions if "static" in f.header]
        calls = [
            f"r += {f.signature.call.format(f=f.name, a=first, b='r', p='p')}; scribble();"
            for f, first in firsts
        ]
        run = f"{self.prefix}run"
        traced = [f.name for f in self.functions if self.random.random() < 0.4]
        return "\n".join(
            [
                *(f"{function.header};" for function in self.functions),
                *self.globals,
                *(
                    f"{function.header}\n{{\n{function.body.text}\n}}"
                    for function in self.functions
                ),
                f"word {run}(void)\n{{\nword r = {self.seed}, p[WORDS] = {{ 1, 2, 3, 4 }};",
                f'_Pragma("nounroll") for (word i = 0; i < {ROUNDS}; i++) {{',
                *calls,
                f"}}\nreturn r + touch(p) + {self.table}[r % WORDS];\n}}",
                f"PROGRAM({self.seed}, {run}, {', '.join(traced)});\n",
            ]
        )

    def _profile(self):
        """A bare caller's edge stands for all its calls to that callee."""
        edges = [(f"{self.prefix}run", f.name, "direct", HOT) for f in self.functions]
        for caller in self.functions:
            edges += [(caller.name, helper, "direct", COLD) for helper in ("note", "touch")]
            edges += [(caller.name, chooser, "direct", ANY) for chooser in self.choosers]
            for callee, kind, is_slow in caller.body.calls:
                edges.append((caller.name, callee.name, kind, COLD if is_slow else ANY))
                # A target that the call may never have, or that is of another type.
                edges.append((caller.name, self.random.choice(self.functions).name, kind, COLD))
        return "".join(
            f"{int(10 ** self.random.uniform(*powers))}\t{caller}\t{callee}\t0\t{kind}\n"
            for caller, callee, kind, powers in edges
        )
