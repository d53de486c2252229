# SPDX-License-Identifier: GPL-2.0
"""Link a kernel with stock LLVM's sample PGO, which is what AutoFDO uses, in place of PIBE's.

The profile is applied only in the link, not when each file is compiled. It has counts only for
calls, so the compiler would take a helper that makes no call to be cold, and not inline it.
"""

from pathlib import Path

from pibe.lab.result_cache import digest
from pibe.profiles.llvm_sample import format_llvm_sample
from pibe.support.paths import OVERLAY
from pibe.support.programs import require, run
from pibe_kbuild.atomic import write_atomically
from pibe_kbuild.profile import read_profile

_PLUGIN = Path(__file__).with_name("UseSampleProfile.cpp")

_SETTINGS = (
    # Infer the counts of blocks without a call, where the default leaves many at zero.
    "-sample-profile-use-profi",
    # A thunk makes a call worth more than LLVM's defaults of 3000, 3, 3, 30 and 5 assume.
    "-hot-callsite-threshold=10000",
    "-sample-profile-icp-max-prom=16",
    "-icp-max-prom=16",
    "-icp-remaining-percent-threshold=5",
    "-icp-total-percent-threshold=0",
)


def fingerprint(profile: Path) -> str:
    """Return a hash of all that link_arguments() decides."""
    return digest([_PLUGIN, _SETTINGS, format_llvm_sample(read_profile(profile))])


def link_arguments(profile: Path, directory: Path) -> list[str]:
    """Return the arguments that make ld.lld apply `profile`, and put their files in `directory`.

    The files are named by a hash of their content. A new profile therefore changes the command, and
    make links again.
    """
    text = format_llvm_sample(read_profile(profile))
    samples = directory / f"{digest(text)[:16]}.afdo"
    write_atomically(samples, text)
    return [
        f"--load-pass-plugin={_compile_plugin(directory)}",
        f"--lto-sample-profile={samples}",
        *(f"--mllvm={setting}" for setting in _SETTINGS),
    ]


def _compile_plugin(directory: Path) -> Path:
    flags = run([require("llvm-config", "llvm-22-dev"), "--version", "--cxxflags"]).split()
    plugin = directory / f"{digest([_PLUGIN, flags])[:16]}.so"
    if not plugin.exists():
        partial = plugin.with_suffix(".partial")
        compiler = [require("clang++", "clang-22"), *flags[1:], "-shared", "-fPIC"]
        run([*compiler, f"-I{OVERLAY / 'scripts/pibe/plugin'}", _PLUGIN, "-o", partial])
        partial.rename(plugin)
    return plugin
