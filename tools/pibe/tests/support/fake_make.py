# SPDX-License-Identifier: GPL-2.0
"""Stands in for the kernel's build system. The file "faults" in the build directory breaks it."""

import shutil
import sys
import time
from pathlib import Path


def main(arguments):
    variables = dict(word.split("=", 1) for word in arguments if "=" in word)
    objects = Path(variables["O"])
    faults = (objects.parent.parent / "faults").read_text().splitlines()

    if "KCONFIG_ALLCONFIG" in variables:
        lines = Path(variables["KCONFIG_ALLCONFIG"]).read_text().splitlines()
        kept = [line for line in lines if f"drop {line}" not in faults]
        (objects / ".config").write_text("\n".join([*kept, "# CONFIG_PIBE_BY_DEFAULT is not set"]))
    elif "olddefconfig" in arguments:
        config = (objects / ".config").read_text()
        if "CONFIG_PIBE_BY_DEFAULT" not in config and "CONFIG_PIBE_HARDEN=y" in config:
            (objects / ".config").write_text(f"{config}CONFIG_PIBE_BY_DEFAULT=y\n")
    elif "M" in variables:
        directory = Path(variables["M"])
        leave_module(directory, directory / (directory / "Kbuild").read_text())
    else:
        link(objects, faults, variables.get("PROFILE"))


def leave_module(directory, name):
    (directory / name).with_suffix(".ko").touch()
    (directory / "modules.order").write_text(f"{name}.o\n")


def link(objects, faults, profile):
    if "linked" not in faults:
        print("  LD      vmlinux.o", flush=True)
    if f"fail {objects.name}" in faults:
        sys.exit("ld.lld: error: undefined symbol: planted")
    time.sleep(600 if f"hang {objects.name}" in faults else 0.1)

    (objects / "arch/x86/boot").mkdir(parents=True, exist_ok=True)
    for name in ("vmlinux.o", "vmlinux", "System.map", "Module.symvers", "arch/x86/boot/bzImage"):
        shutil.copy(profile or objects / ".config", objects / name)
    for report in ("plan", "check"):
        (objects / f".vmlinux.o.pibe-{report}").touch()
    leave_module(objects, "pibe_selftest" if "name pibe_selftest" in faults else "kunit")
    print("Kernel: arch/x86/boot/bzImage is ready  (#1)\n  LD [M]  kunit.ko")
    if profile:
        print("PIBE summary\n  matched   99%")


if __name__ == "__main__":
    main(sys.argv[1:])
