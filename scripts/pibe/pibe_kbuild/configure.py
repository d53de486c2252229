# SPDX-License-Identifier: GPL-2.0
"""Set the options for "make pibe-optimize", or leave .config as it is and say why not."""

from __future__ import annotations

import argparse
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

from pibe_kbuild.atomic import write_if_changed
from pibe_kbuild.dispatch import tell
from pibe_kbuild.errors import PibeError
from pibe_kbuild.fit import check_fit
from pibe_kbuild.kconfig import format_config, parse_config
from pibe_kbuild.prepare import GENERAL_PROFILE, configured_profile
from pibe_kbuild.profile import read_profile

# The options that an optimised build needs, each with the advice to give if Kconfig drops it. An
# option comes after those that it depends on.
_NEEDED = {
    "CONFIG_LTO_CLANG_FULL": "build with LLVM=1, and turn off what CONFIG_HAS_LTO_CLANG excludes",
    "CONFIG_CPU_MITIGATIONS": "PIBE needs x86-64",
    "CONFIG_MITIGATION_RETPOLINE": "PIBE needs x86-64",
    "CONFIG_MITIGATION_RETHUNK": "the compiler lacks -mfunction-return=thunk-extern",
    "CONFIG_PIBE_HARDEN": "PIBE needs x86-64, without CONFIG_CALL_THUNKS_DEBUG",
    "CONFIG_PIBE_OPTIMIZE": "see what it depends on in Kconfig.pibe",
}
_UNWANTED = ("CONFIG_PIBE_PROFILE_COUNTERS", "CONFIG_LTO_NONE", "CONFIG_LTO_CLANG_THIN")
_PROFILE = "CONFIG_PIBE_OPTIMIZE_PROFILE"


def _quote(path: str) -> str:
    # Kconfig copies the value into a makefile without escaping it.
    if re.search(r"[#\n]|[\s\\]$", path):
        raise PibeError(f"{path}: make cannot hold this name; rename the profile")
    return '"' + re.sub(r'["\\]', r"\\\g<0>", path) + '"'


def _choose_profile(named: str, options: dict[str, str], srctree: Path) -> Path:
    if named:
        # If the profile is a symbolic link, later builds follow it afresh.
        return Path(named).parent.resolve() / Path(named).name
    general = srctree.resolve() / GENERAL_PROFILE
    configured = re.sub(r"\\(.)", r"\1", options.get(_PROFILE, "")[1:-1])
    path = configured_profile(configured, srctree) if configured else general
    if path == general:
        tell(
            f"no PROFILE= was given, so this uses the general profile {GENERAL_PROFILE}; "
            "one of your own workload gives a faster kernel"
        )
    else:
        tell(f"no PROFILE= was given, so this uses {path}, which .config names")
    return path


def _resolve(options: dict[str, str], make: list[str]) -> str:
    """Return the config that Kconfig makes of these options."""
    with tempfile.TemporaryDirectory() as scratch:
        trial = Path(scratch, "config")
        trial.write_text(format_config(options))
        command = [*make, f"KCONFIG_CONFIG={trial}", "olddefconfig"]
        # make finds its jobserver through the inherited descriptors. Its output is hidden, because
        # it would name the trial file as the new config.
        if subprocess.call(command, close_fds=False, stdout=subprocess.DEVNULL):
            raise PibeError("make olddefconfig failed")
        return trial.read_text()


def run(args: argparse.Namespace) -> int:
    before = parse_config(args.config.read_text())
    path = _choose_profile(args.profile, before, args.srctree)
    check_fit(read_profile(path), args.srctree)

    wanted = {
        **dict.fromkeys(_NEEDED, "y"),
        **dict.fromkeys(_UNWANTED, "n"),
        _PROFILE: _quote(str(path)),
    }
    config = _resolve({**before, **wanted}, shlex.split(args.make))
    after = parse_config(config)
    for name, remedy in _NEEDED.items():
        if after.get(name) != "y":
            raise PibeError(f"Kconfig does not allow {name} here: {remedy}")

    write_if_changed(args.config, config.encode())
    for name, value in wanted.items():
        if before.get(name, "n") != value:
            print(f"pibe: set {name}={value}")
    return 0


def add_parser(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = subparsers.add_parser("configure", help="check a profile and name it in .config")
    parser.add_argument("profile", metavar="PROFILE", help="empty for the default")
    parser.add_argument("--srctree", metavar="DIR", type=Path, required=True)
    parser.add_argument("--config", metavar="FILE", type=Path, required=True)
    parser.add_argument("--make", metavar="COMMAND", required=True)
    parser.set_defaults(run=run)
