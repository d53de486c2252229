# SPDX-License-Identifier: GPL-2.0
"""Random flags for the compiler and the plugin."""

from random import Random

# Programs are built in batches, which saves starting the tools. A batch shares its flags.
BATCH = 10

# Each with the chance that it is given.
COMPILER_FLAGS = {
    "-ftrivial-auto-var-init=zero": 0.4,
    "-fstack-protector-strong -mstack-protector-guard-reg=fs": 0.5,
    "-fno-omit-frame-pointer": 0.3,
    "-fstrict-aliasing": 0.1,
    "-Os": 0.15,
    "-g": 0.1,
    "-fsanitize=kcfi": 0.15,
    "-fzero-call-used-regs=used-gpr": 0.15,
}
PLUGIN_FLAGS = {
    "-pibe-switches": 0.5,
    "-pibe-inline-locks": 0.5,
    "-pibe-min-budget=1000000": 0.7,
    "-pibe-max-caller=600": 0.1,
    "-pibe-keep-whole=*_f1": 0.1,
    "-pibe-no-optimize=*_f0": 0.05,
}
# The chance that a tracer attaches to some functions, and must count the same calls.
TRACEABLE = 0.4
# One of these, by weight.
MODES = {
    "": 17,
    "-pibe-split=false": 1,
    "-pibe-policy=paper -pibe-promote-budget=100 -pibe-inline-budget=100": 2,
    "-pibe-instrument": 1,
}


def flags_for(seed):
    """Returns the compiler's flags and the plugin's."""
    random = Random(f"flags {seed // BATCH}")

    def some_of(chances):
        return " ".join(flag for flag in chances if random.random() < chances[flag]).split()

    mode = random.choices(list(MODES), list(MODES.values()))[0]
    compiler, plugin = some_of(COMPILER_FLAGS), some_of(PLUGIN_FLAGS) + mode.split()
    if random.random() < TRACEABLE:
        compiler += ["-pg", "-mfentry", "-DTRACEABLE"]
        plugin += ["-pibe-traceable", "-pibe-live-patches"]
    return compiler, plugin
