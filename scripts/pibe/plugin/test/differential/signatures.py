# SPDX-License-Identifier: GPL-2.0
"""The ways in which a generated function gets its arguments and gives its result.

Every body starts with the words `a` and `b` and the pointer `p`, and ends with a word.
"""

from typing import NamedTuple


class Signature(NamedTuple):
    parameters: str = "word a, word b, word *p"
    # Defines whichever of a, b and p is no parameter.
    prologue: str = ""
    result: str = "word"
    # From the word {0} to a result.
    wrap: str = "{0}"
    # A call of {f} with {a}, {b} and {p}, as a word.
    call: str = "{f}({a}, {b}, {p})"
    convention: str = ""


PLAIN = Signature()

UNUSUAL = [
    Signature(
        parameters="signed char narrow, unsigned short half, word *p",
        prologue="word a = narrow, b = half;",
        result="signed char",
    ),
    Signature(
        parameters="word a, struct block passed",
        prologue="word b = passed.words[1], *p = passed.words;",
        call="{f}({a}, *(struct block *){p})",
    ),
    Signature(
        result="struct block",
        wrap="(struct block){{ {{ a, {0}, b }} }}",
        call="{f}({a}, {b}, {p}).words[1]",
    ),
    Signature(
        result="struct pair", wrap="(struct pair){{ a, {0} }}", call="{f}({a}, {b}, {p}).high"
    ),
    # More pointers than one guard takes, and than there are registers for.
    Signature(
        parameters="word *p, word *q, word *s, word *t, word *u, word *v, word *w, word a",
        prologue="word b = q[0] + s[1] + t[2] + u[3] + v[0] + w[1];",
        call="{f}({p}, p, {p}, lent, p, {p}, p, {a})",
    ),
    # As a system call takes a pointer.
    Signature(
        parameters="word a, word b, word address",
        prologue="word *p = (word *)address;",
        call="SYSCALL({f}, {a}, {b}, (word){p})",
    ),
    Signature(
        parameters="word a, ...",
        prologue="__builtin_va_list list; __builtin_va_start(list, a);"
        " word b = __builtin_va_arg(list, word), *p = __builtin_va_arg(list, word *);"
        " __builtin_va_end(list);",
        call="{f}({a}, (word)({b}), (word *){p})",
    ),
    Signature(convention="__attribute__((preserve_most))"),
    Signature(convention="__attribute__((ms_abi))"),
    # LLVM 19 gets a tail call from such a function wrong, with or without the plugin.
    Signature(convention="__attribute__((no_caller_saved_registers))", wrap="no_tail_call({0})"),
]
