# SPDX-License-Identifier: GPL-2.0
"""What each kernel is made of."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from pibe_kbuild.kconfig import format_config, parse_config

_CONFIGS = Path(__file__).parent.parent / "configs"

TEST_MODULE = "tools/testing/selftests/pibe/module/"
DEMO_PROFILE = "demo.profile"
NATIVE_PROFILE = "native.profile"
APPS_PROFILE = "apps.profile"
GENERAL_PROFILE = "x86_64_defconfig.profile.gz"
# Kernels that are trained on one real program, to be measured on the others.
CROSS_TRAINED = {"nginx-pibe": "nginx", "dbench-pibe": "dbench"}
BUDGETS = ("99", "99.9", "99.9999")
DEFENCES = ("retpoline", "return", "lvi")


# A kernel's fingerprint covers its repr(), so what cannot change the kernel stays out of that.
@dataclass(frozen=True)
class Tree:
    """An object directory. The kernels that share one differ by little more than a link."""

    name: str
    fragments: tuple[str, ...] = field(repr=False)
    """Files in configs/."""
    defconfig: str = ""
    """The file in the source tree that the fragments add to. Without one, it is allnoconfig."""
    llvm_suffix: str = ""
    gcc: bool = field(default=False, repr=False)
    variables: tuple[str, ...] = ()
    targets: tuple[str, ...] = ("bzImage", "modules")
    image: str = "arch/x86/boot/bzImage"
    external_modules: tuple[str, ...] = ()
    """Directories of the source tree that every kernel builds as out-of-tree modules."""
    user_mode: bool = False
    """ARCH=um with the native benchmark built in: no modules, and no "make pibe-optimize"."""
    critical: bool = field(default=False, repr=False)
    """Other trees start when this one reaches its first link, which leaves CPUs idle."""
    baseline: str = field(default="baseline", repr=False)
    """The kernel without PIBE that this tree's are compared with."""


@dataclass(frozen=True)
class Definition:
    name: str
    tree: Tree
    options: tuple[str, ...] = field(default=(), repr=False)
    profile: str = ""
    """What it is optimised with: a key of profiles.PROFILES."""
    variables: tuple[str, ...] = ()
    test_module: bool = False
    unused: tuple[str, ...] = field(default=(), repr=False)
    """Prefixes of the overlay's files, as installed, that cannot change this kernel."""
    llvm_pgo: bool = field(default=False, repr=False)
    """Stock LLVM applies the profile, and PIBE does not."""

    def requested_config(self) -> str:
        """Where two fragments name an option, the later one holds."""
        texts = [*((_CONFIGS / name).read_text() for name in self.tree.fragments), *self.options]
        config = parse_config("\n".join(texts))
        if self.name == self.tree.baseline:
            config = {name: "n" if "_PIBE_" in name else value for name, value in config.items()}
        return format_config(config)


_SMALL = ("demo.config", "thunks.config")
_PLAIN = Tree("plain", ("demo.config",), variables=("KCFLAGS=-gline-tables-only",))
_THUNKS = Tree("thunks", _SMALL, critical=True)
_TRACING = Tree(
    "tracing",
    (*_SMALL, "tracing.config", "upstream.config"),
    external_modules=("tools/testing/selftests/livepatch/test_modules/",),
    baseline="tracing-baseline",
)
# The oldest supported LLVM builds this one, which saves a tree.
_DEBUG = Tree("debug", (*_SMALL, "debug.config"), llvm_suffix="-19")
_GCC = Tree("gcc", (*_SMALL, "gcc.config"), gcc=True)
_DEFCONFIG = Tree(
    "defconfig",
    ("lto.config",),
    defconfig="arch/x86/configs/x86_64_defconfig",
    baseline="defconfig-baseline",
)

_BUILD_SCRIPTS = "scripts/pibe/pibe_kbuild/"
_GENERAL_PROFILES = "scripts/pibe/profiles/"
_OPTIMIZER = ("scripts/pibe/plugin/", _GENERAL_PROFILES, _BUILD_SCRIPTS)
_COUNTERS = ("CONFIG_PIBE_PROFILE=y", "CONFIG_PIBE_PROFILE_COUNTERS=y")
_DEFENCES = ("CONFIG_PIBE_RETPOLINE", "CONFIG_PIBE_RETURN_RETPOLINE", "CONFIG_PIBE_LVI")

# What scripts/pibe/Makefile.pibe adds. With it, a baseline shares a hardened kernel's objects.
PIBE_CFLAGS = (
    "-gline-tables-only -fdebug-info-for-profiling"
    " -include $(srctree)/arch/x86/include/asm/pibe_conventions.h"
)
# And what Makefile.link adds, which changes nothing but the time that the link takes.
QUICK_LINK = "vmlinux-o-ld-args-y=-T $(srctree)/scripts/pibe/vmlinux-o.lds"


def _baseline(tree: Tree) -> Definition:
    return Definition(
        tree.baseline,
        tree,
        variables=() if tree is _PLAIN else (f"KCFLAGS={PIBE_CFLAGS}", QUICK_LINK),
        unused=(*_OPTIMIZER, "arch/x86/pibe/", "kernel/pibe/", "tools/objtool/pibe/"),
    )


def _hardened(name: str, tree: Tree, *options: str, profile: str = "") -> Definition:
    """It has the sampler, as does any kernel that "make pibe-optimize" makes of a profiling one."""
    common = (
        "CONFIG_PIBE_HARDEN=y",
        "CONFIG_PIBE_PROFILE=y",
        "CONFIG_PIBE_PROFILE_COUNTERS=n",
        *(() if tree.defconfig else ("CONFIG_PIBE_KUNIT_TEST=m",)),
    )
    unused = () if profile else _OPTIMIZER
    return Definition(name, tree, (*common, *options), profile, test_module=True, unused=unused)


def _profiling(name: str, tree: Tree) -> Definition:
    return replace(_hardened(name, tree, *_COUNTERS), unused=(_GENERAL_PROFILES, _BUILD_SCRIPTS))


def _one_defence(name: str, defence: str) -> Definition:
    others = (f"{option}=n" for option in _DEFENCES if option != defence)
    return _hardened(name, _THUNKS, *others, profile=DEMO_PROFILE)


def _llvm_pgo(name: str, profile: str) -> Definition:
    return replace(_hardened(name, _THUNKS), profile=profile, llvm_pgo=True)


def _within_budget(paper: Definition, budget: str) -> Definition:
    """The paper's rules as its Tables 8 to 12 have them: one budget, and no lax heuristics."""
    flags = f"-pibe-promote-budget={budget} -pibe-inline-budget={budget} -pibe-lax-budget=0"
    return replace(paper, name=f"{paper.name}-{budget}", variables=(f"PIBE_FLAGS={flags}",))


def _learning(name: str, tree: Tree) -> Definition:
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
    """Its functions are padded, so it shares no objects."""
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

# In the order of building: a kernel comes before those whose profile it gives.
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
        _one_defence("retpoline-only", "CONFIG_PIBE_RETPOLINE"),
        _one_defence("return-only", "CONFIG_PIBE_RETURN_RETPOLINE"),
        _one_defence("lvi-only", "CONFIG_PIBE_LVI"),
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

# Kernels that are another's, booted with an option.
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
