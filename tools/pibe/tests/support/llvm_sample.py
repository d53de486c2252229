# SPDX-License-Identifier: GPL-2.0
"""A small C program, and a way to write profiles of it for conversion to LLVM's format."""

SOURCE = """\
volatile int sink;
int hot(void) { return sink * 12345; }
int cold(void) { return sink * 54321; }
static inline int dispatch(int (*first)(void), int (*second)(void))
{
    return first() + second();
}
int entry(int (*first)(void), int (*second)(void))
{
    return dispatch(first, second);
}
"""


def profile(*edges):
    return "\n".join(["# pibe-profile 1", *(edge.replace(" ", "\t") for edge in edges)]).encode()
