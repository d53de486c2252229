# SPDX-License-Identifier: GPL-2.0
"""Build data/tiny, and find its instructions with a disassembler that the resolver does not use."""

import os
import re
import shutil
from pathlib import Path

from pibe.support.programs import require, run
from support.paths import DATA

SOURCES = DATA / "tiny"
TEXT = 0xFFFF_FFFF_8100_0000
_FLAGS = [
    *("-O2", "-mcmodel=kernel", "-fno-pic", "-fno-stack-protector", "-fcf-protection=none"),
    *("-fno-asynchronous-unwind-tables", "-mfunction-return=thunk-extern"),
]
_OWN_FLAGS = {
    "clang": ["-mretpoline-external-thunk"],
    "gcc": ["-mindirect-branch=thunk-extern", "-fno-ipa-icf"],
}
_FILES = ["init/main.c", "fs/dir.c", "mm/dir.c", "arch/thunks.S"]


class Image:
    def __init__(self, path):
        self.path = path
        self.functions = {}
        listing = run([require("llvm-objdump", "llvm-22"), "-d", "--no-show-raw-insn", path])
        for name, body in re.findall(r"<(\S+)>:\n((?:.+\n)*)", listing):
            lines = re.findall(r"^ *([0-9a-f]+):\s+(.*)", body, re.MULTILINE)
            self.functions[name] = [(int(address, 16), text) for address, text in lines]

    def start(self, function):
        return self.functions[function][0][0]

    def find(self, function, pattern="call", nth=0):
        return [address for address, text in self.functions[function] if re.search(pattern, text)][
            nth
        ]

    def call(self, caller, callee):
        return self.find(caller, f"<{callee}>"), self.start(callee)

    def retpoline(self, site, target):
        """Return the branch records that a call through a retpoline leaves, oldest first."""
        thunk = "__x86_indirect_thunk_r11"
        inside = (self.start(thunk), self.find(thunk, "mov"))
        return [(site, self.start(thunk)), inside, (self.find(thunk, "ret"), target)]


def build(
    root,
    *,
    compiler="clang",
    debug=("-gline-tables-only", "-fdebug-info-for-profiling"),
    objects="objects",
    relative=False,
    flags=(),
):
    """Build the tiny kernel from a copy in root/linux. `objects` is O=, relative to `root`."""
    source, objects = root / "linux", root / objects
    shutil.copytree(SOURCES, source)
    objects.mkdir(exist_ok=True)
    srctree = Path(os.path.relpath(source, objects)) if relative else source
    cc = [
        require(compiler, compiler),
        *_FLAGS,
        *_OWN_FLAGS[compiler],
        *debug,
        *flags,
        f"-I{srctree}/include",
    ]
    for number, file in enumerate([*_FILES, "module/module.c"]):
        run([*cc, "-w", "-c", srctree / file, "-o", f"{number}.o"], cwd=objects)
    ld = [require("ld.lld", "lld-22"), "--build-id=sha1"]
    linked = [f"{number}.o" for number in range(len(_FILES))]
    layout = [f"-Ttext={TEXT:#x}", f"--defsym=_text={TEXT:#x}", "-e", "start_kernel"]
    run([*ld, *layout, *linked, "-o", "vmlinux"], cwd=objects)
    (objects / "extra").mkdir()
    run([*ld, "-r", f"{len(_FILES)}.o", "-o", "extra/tiny-module.ko"], cwd=objects)
    return Image(objects / "vmlinux")


def brstack(*windows, offset=0, flags="/P/-/-/0/"):
    """Return windows, each given oldest record first, as "perf script -F brstack" prints them.

    `offset` moves the addresses that are in vmlinux, as KASLR does.
    """

    def moved(address):
        return hex(address + offset * (0 <= address - TEXT < 1 << 20))

    return "".join(
        "".join(f" {moved(source)}/{moved(target)}{flags} " for source, target in reversed(window))
        + "\n"
        for window in windows
    )
