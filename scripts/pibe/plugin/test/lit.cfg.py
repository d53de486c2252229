# SPDX-License-Identifier: GPL-2.0
# ruff: noqa: F821 (lit provides config and lit_config)
"""Run as: lit scripts/pibe/plugin/test --param plugin=pibe.so --param build=DIR

--param llvm=DIR names the tools of the LLVM that the plugin was built for, if they are not
the first on PATH.
"""

import os
import shlex
import sys
from pathlib import Path

import lit.formats


def path_parameter(name):
    if name not in lit_config.params:
        lit_config.fatal(f"pass --param {name}=PATH")
    return Path(lit_config.params[name]).absolute()


here = Path(__file__).parent
plugin = path_parameter("plugin")
if not plugin.is_file():
    lit_config.fatal(f"{plugin} does not exist; 'make demo' builds it")

config.name = "PIBE"
config.test_format = lit.formats.ShTest()
config.suffixes = [".test"]
config.excludes = ["Inputs"]
config.test_source_root = str(here)
config.test_exec_root = str(path_parameter("build"))
if "llvm" in lit_config.params:
    tools = path_parameter("llvm")
    if not (tools / "opt").is_file():
        lit_config.fatal(f"{tools} has no opt; name a directory like /usr/lib/llvm-19/bin")
    config.environment["PATH"] = f"{tools}{os.pathsep}{config.environment['PATH']}"

# Each may use those after it.
config.substitutions = [
    # Split the test into %t, and compile its C files into %t/all.bc. Takes more flags.
    ("%compile", "bash %inputs/compile.sh %s %t"),
    # Print the remarks, the optimised IR or the instrumented IR. Each takes more flags.
    ("%remarks", "%optimize -disable-output -pass-remarks=pibe -pass-remarks-missed=pibe 2>&1"),
    ("%optimize", "%plugin -pibe-profile=%t/profile"),
    ("%instrument", "%plugin -pibe-instrument"),
    (
        "%plugin",
        f"timeout 60 opt -load-pass-plugin={plugin} -passes=pibe -pibe-root=%t -S %t/all.bc",
    ),
    # Link %t/linked.o with a main() that prints its counts.
    ("%dump", "%executable -O1 -I%overlay %inputs/dump_unit.c %t/linked.o -o %t/dump && %t/dump"),
    # Follows "env PIBE_FLAGS=...". LLVM's own inliner is off, as in %compile.
    ("%link", f"timeout 60 ld.lld --load-pass-plugin={plugin} -mllvm -inline-threshold=-100000"),
    ("%executable", "clang -no-pie -fuse-ld=lld %inputs/runtime.s"),
    # Follows %executable, and gives the program attach() and calls_seen[].
    ("%tracer", "%inputs/tracer.c -Wl,-T,%inputs/tables.lds"),
    ("%disassemble", "llvm-objdump -dr --no-show-raw-insn --no-leading-addr"),
    # Sizes that limit nothing.
    ("%roomy", "-pibe-min-budget=1000000 -pibe-max-caller=1000000"),
    ("%paper", "-pibe-policy=paper -pibe-promote-budget=100 -pibe-inline-budget=100"),
    ("%library", str(plugin)),
    ("%dirs", shlex.quote(config.environment["PATH"])),
    ("%python", sys.executable),
    ("%inputs", str(here / "Inputs")),
    ("%overlay", str(here.parents[3])),
]
