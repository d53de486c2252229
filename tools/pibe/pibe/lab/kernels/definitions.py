# SPDX-License-Identifier: GPL-2.0
"""What each kernel is made of: its object tree, its options and its profile.

KERNELS lists them all. A new kernel needs a make target that builds it, and a test checks that. It
should use an existing tree if it can, since it then costs a link and not a whole compilation.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path

from pibe_kbuild.kconfig import format_config, parse_config

_CONFIGS = Path(__file__).parent.parent / "configs"

BASELINE = "baseline"
TEST_MODULE = "tools/testing/selftests/pibe/module/"
DEMO_PROFILE = "demo.profile"
NATIVE_PROFILE = "native.profile"
APPS_PROFILE = "apps.profile"
FLEET_PROFILE = "fleet.profile"
FLEET_LTO_PROFILE = "fleet-lto.profile"
SHIPPED_PROFILES = "scripts/pibe/profiles/"
GENERAL_PROFILE = "x86_64_defconfig.profile.gz"
# Each of these kernels is trained on one real program, and measured on the others.
CROSS_TRAINED = {"nginx-pibe": "nginx", "dbench-pibe": "dbench"}
BUDGETS = ("99", "99.9", "99.9999")
# Each defence's option, by the name that the defence has in the names of kernels.
DEFENCES = {
    "retpoline": "CONFIG_PIBE_RETPOLINE",
    "return": "CONFIG_PIBE_RETURN_RETPOLINE",
    "lvi": "CONFIG_PIBE_LVI",
}


# A kernel's fingerprint includes the repr() of its Definition and its Tree. A field has repr=False
# if it cannot change the kernel, or if the fingerprint covers it in another way.
@dataclass(frozen=True)
class Tree:
    """An object directory, and the settings that are common to the kernels built in it.

    Those kernels are compiled with the same flags, so going from one to another takes little more
    than a link.
    """

    name: str
    fragments: tuple[str, ...] = field(repr=False)
    """The names of its configuration fragments, which are files in configs/."""
    defconfig: str = ""
    """The defconfig to which the fragments are added. If empty, they are added to allnoconfig."""
    llvm_suffix: str = ""
    gcc: bool = field(default=False, repr=False)
    variables: tuple[str, ...] = ()
    targets: tuple[str, ...] = ("bzImage", "modules")
    image: str = "arch/x86/boot/bzImage"
    external_modules: tuple[str, ...] = ()
    """Directories of the source tree that every kernel builds as out-of-tree modules."""
    user_mode: bool = False
    """Whether it is ARCH=um, which has no modules and is not built by "make pibe-optimize"."""
    critical: bool = field(default=False, repr=False)
    """Whether it starts first. The others wait for its first link, which leaves CPUs idle."""
    baseline: str = field(default=BASELINE, repr=False)
    """The name of the kernel without PIBE, with which this tree's kernels are compared."""


@dataclass(frozen=True)
class Definition:
    """One kernel. Its `options` are lines of .config, and its `variables` are passed to make."""

    name: str
    tree: Tree
    options: tuple[str, ...] = field(default=(), repr=False)
    profile: str = ""
    """The profile that it is optimised with, if any, as a key of building.profiles.PROFILES."""
    variables: tuple[str, ...] = ()
    test_module: bool = False
    unused: tuple[str, ...] = field(default=(), repr=False)
    """Prefixes of installed overlay files that it does not use, so that it ignores their edits."""
    llvm_pgo: bool = field(default=False, repr=False)
    """Whether stock LLVM's sample PGO applies the profile, in place of PIBE's optimiser."""

    def requested_config(self) -> str:
        """Return the options to ask Kconfig for. If one is set twice, the later value wins."""
        texts = [*((_CONFIGS / name).read_text() for name in self.tree.fragments), *self.options]
        config = parse_config("\n".join(texts))
        if self.name == self.tree.baseline:
            config = {name: "n" if "_PIBE_" in name else value for name, value in config.items()}
        return format_config(config)


_SMALL = ("demo.config", "thunks.config")
_PLAIN = Tree("plain", ("demo.config",), variables=("KCFLAGS=-gline-tables-only",))
_THUNKS = Tree("thunks", _SMALL, critical=True)
_LIVE_PATCHES = ("tools/testing/selftests/livepatch/test_modules/",)
_TRACING = Tree(
    "tracing",
    (*_SMALL, "tracers.config", "tracing.config", "upstream.config"),
    external_modules=_LIVE_PATCHES,
    baseline="tracing-baseline",
)
_FLEET = Tree(
    "fleet",
    (*_SMALL, "tracers.config", "fleet.config"),
    external_modules=_LIVE_PATCHES,
    baseline="fleet-baseline",
)
_FLEET_PLAIN = replace(
    _FLEET,
    name="fleet-plain",
    fragments=("demo.config", "tracers.config", "fleet.config", "no-lto.config"),
)
# The oldest supported LLVM builds this tree, so that testing that LLVM needs no tree of its own.
_DEBUG = Tree("debug", (*_SMALL, "debug.config"), llvm_suffix="-19")
_GCC = Tree("gcc", (*_SMALL, "gcc.config"), gcc=True)
_DEFCONFIG = Tree(
    "defconfig",
    ("lto.config",),
    defconfig="arch/x86/configs/x86_64_defconfig",
    baseline="defconfig-baseline",
)

_BUILD_SCRIPTS = "scripts/pibe/pibe_kbuild/"
_OPTIMIZER = ("scripts/pibe/plugin/", SHIPPED_PROFILES, _BUILD_SCRIPTS)
_COUNTERS = ("CONFIG_PIBE_PROFILE=y", "CONFIG_PIBE_PROFILE_COUNTERS=y")

# These are the flags that scripts/pibe/Makefile.pibe adds. A baseline that is given them too can
# reuse the objects of the hardened kernels in its tree.
_PIBE_CFLAGS = (
    "-gline-tables-only -fdebug-info-for-profiling -mllvm=-enable-npm-pgo-inline-deferral=false"
    " -include $(srctree)/arch/x86/include/asm/pibe_conventions.h"
)
# Makefile.link adds this linker script. It makes the link faster, and changes nothing else.
QUICK_LINK = "vmlinux-o-ld-args-y=-T $(srctree)/scripts/pibe/vmlinux-o.lds"


def _baseline(tree: Tree) -> Definition:
    shares_objects = tree not in (_PLAIN, _FLEET_PLAIN)
    return Definition(
        tree.baseline,
        tree,
        variables=(f"KCFLAGS={_PIBE_CFLAGS}", QUICK_LINK) if shares_objects else (),
        unused=(*_OPTIMIZER, "arch/x86/pibe/", "kernel/pibe/", "tools/objtool/pibe/"),
    )


def _hardened(name: str, tree: Tree, *options: str, profile: str = "") -> Definition:
    """Define a hardened kernel, which is optimised if it is given a profile.

    It has CONFIG_PIBE_PROFILE without the counters, which leaves the sampler. That is what a user
    gets by running "make pibe-optimize" in the tree of a profiling kernel.
    """
    common = (
        "CONFIG_PIBE_HARDEN=y",
        "CONFIG_PIBE_PROFILE=y",
        "CONFIG_PIBE_PROFILE_COUNTERS=n",
        *(() if tree.defconfig else ("CONFIG_PIBE_KUNIT_TEST=m",)),
    )
    unused = () if profile else _OPTIMIZER
    return Definition(name, tree, (*common, *options), profile, test_module=True, unused=unused)


def _profiling(name: str, tree: Tree) -> Definition:
    return replace(_hardened(name, tree, *_COUNTERS), unused=(SHIPPED_PROFILES, _BUILD_SCRIPTS))


def _untraceable(kernel: Definition) -> Definition:
    """Link a kernel as if it had no tracers, which then miss calls. This shows what they cost."""
    return replace(kernel, variables=("pibe-traceable=",))


def _one_defence(defence: str) -> Definition:
    others = (f"{option}=n" for name, option in DEFENCES.items() if name != defence)
    return _hardened(f"{defence}-only", _THUNKS, *others, profile=DEMO_PROFILE)


def _llvm_pgo(name: str, profile: str) -> Definition:
    return replace(_hardened(name, _THUNKS), profile=profile, llvm_pgo=True)


def _within_budget(paper: Definition, budget: str) -> Definition:
    """Define a kernel as in the paper's Tables 8 to 12: one budget, and no lax heuristics."""
    flags = f"-pibe-promote-budget={budget} -pibe-inline-budget={budget} -pibe-lax-budget=0"
    return replace(paper, name=f"{paper.name}-{budget}", variables=(f"PIBE_FLAGS={flags}",))


def _learning(name: str, tree: Tree) -> Definition:
    """Define a kernel that has no profile, and learns its switches as it runs."""
    options = ("CONFIG_PIBE_JUMPSWITCH=y", "CONFIG_PIBE_KUNIT_TEST=m")
    return Definition(name, tree, options, test_module=True, unused=_OPTIMIZER)


def _user_mode(
    name: str, *options: str, thunks: bool, optimized: bool = False, unused: tuple[str, ...] = ()
) -> Definition:
    tree = Tree(
        "um-thunks" if thunks else "um-plain",
        ("um.config", "um-thunks.config") if thunks else ("um.config",),
        variables=(
            "ARCH=um",
            # GNU ld makes the last link, and cannot read bitcode.
            "CFLAGS_REMOVE_version-timestamp.o=-flto",
            # Stock asm-generic/io.h warns in nearly every file.
            "KCFLAGS=-Wno-null-pointer-arithmetic",
        ),
        targets=("vmlinux",),
        image="vmlinux",
        user_mode=True,
        critical=thunks,
    )
    if not optimized:
        return Definition(f"um-{name}", tree, options, unused=unused)
    path = f'CONFIG_PIBE_OPTIMIZE_PROFILE="../../{NATIVE_PROFILE}"'
    options = ("CONFIG_PIBE_OPTIMIZE=y", path, *options)
    return Definition(f"um-{name}", tree, options, NATIVE_PROFILE)


def _user_mode_learning() -> Definition:
    """Define um-jumpswitch. JumpSwitches need padded functions, so it has a tree of its own."""
    options = ("CONFIG_PIBE_BENCH_PADDING=y", "CONFIG_PIBE_JUMPSWITCH=y")
    kernel = _user_mode("jumpswitch", *options, thunks=True, unused=_OPTIMIZER)
    return replace(kernel, tree=replace(kernel.tree, name="um-padded", critical=False))


_PAPER = ("CONFIG_PIBE_OPTIMIZE=y", "CONFIG_PIBE_POLICY_PAPER=y")
_X86_PAPER = _hardened("paper", _THUNKS, *_PAPER, profile=DEMO_PROFILE)
_USER_MODE_PAPER = _user_mode("paper", *_PAPER, thunks=True, optimized=True)
_OPT_OUTS = (
    "CONFIG_PIBE_OPTIMIZE=y",
    'CONFIG_PIBE_KEEP_WHOLE="write_null"',
    'CONFIG_PIBE_NO_OPTIMIZE="fs/pipe.c syscall_exit_to_user_mode"',
)

# The kernels are in the order of building. One on which a profile is trained must come before those
# that are optimised with that profile.
KERNELS = {
    definition.name: definition
    for definition in (
        _baseline(_PLAIN),
        _hardened("defended", _THUNKS),
        _profiling("profile", _THUNKS),
        _hardened("pibe", _THUNKS, profile=DEMO_PROFILE),
        _X86_PAPER,
        *(_within_budget(_X86_PAPER, budget) for budget in BUDGETS),
        _llvm_pgo("llvm-pgo", DEMO_PROFILE),
        _hardened("apps-pibe", _THUNKS, profile=APPS_PROFILE),
        _hardened("apps-paper", _THUNKS, *_PAPER, profile=APPS_PROFILE),
        _llvm_pgo("apps-llvm-pgo", APPS_PROFILE),
        *(_hardened(name, _THUNKS, profile=f"{on}.profile") for name, on in CROSS_TRAINED.items()),
        *map(_one_defence, DEFENCES),
        _hardened("sampled", _THUNKS, profile="sampled.profile"),
        _hardened("timed", _THUNKS, profile="timed.profile"),
        _hardened("misled", _THUNKS, profile="misled.profile"),
        _hardened("reordered", _THUNKS, profile=f"reordered/{DEMO_PROFILE}"),
        _learning("jumpswitch", _THUNKS),
        _hardened("pibe-jumpswitch", _THUNKS, "CONFIG_PIBE_JUMPSWITCH=y", profile=DEMO_PROFILE),
        _learning("gcc", _GCC),
        _baseline(_TRACING),
        _hardened("tracing", _TRACING, *_OPT_OUTS, profile=DEMO_PROFILE),
        _learning("tracing-jumpswitch", _TRACING),
        replace(_baseline(_FLEET_PLAIN), test_module=True),
        _profiling("fleet-profile", _FLEET),
        _hardened("fleet", _FLEET, profile=FLEET_PROFILE),
        _untraceable(_profiling("fleet-lto-profile", _FLEET)),
        _untraceable(_hardened("fleet-lto", _FLEET, profile=FLEET_LTO_PROFILE)),
        _profiling("debug-profile", _DEBUG),
        _hardened("debug", _DEBUG, profile="debug.profile"),
        _baseline(_DEFCONFIG),
        _profiling("defconfig-profile", _DEFCONFIG),
        _hardened("defconfig-pibe", _DEFCONFIG, profile=GENERAL_PROFILE),
        _user_mode("baseline", thunks=False, unused=(*_OPTIMIZER, "tools/objtool/pibe/")),
        _user_mode("defended", thunks=True, unused=_OPTIMIZER),
        _user_mode("profile", *_COUNTERS, thunks=True),
        _user_mode("pibe", thunks=True, optimized=True),
        _USER_MODE_PAPER,
        *(_within_budget(_USER_MODE_PAPER, budget) for budget in BUDGETS),
        _user_mode("optimized", thunks=False, optimized=True),
        _user_mode_learning(),
    )
}

# A variant is not built. It is another kernel, booted with these options on its command line.
VARIANTS = {
    "call-switches": ("jumpswitch", "pibe=noreturnswitch"),
    "um-call-switches": ("um-jumpswitch", "pibe=noreturnswitch"),
    "um-bare": ("um-jumpswitch", "pibe_defence=none pibe=noswitch"),
    "um-bare-switches": ("um-jumpswitch", "pibe_defence=none pibe=noreturnswitch"),
    **{
        f"um-{prefix}{defence}-only": (kernel, f"pibe_defence={defence}")
        for prefix, kernel in (("defended-", "um-defended"), ("", "um-pibe"))
        for defence in DEFENCES
    },
}
