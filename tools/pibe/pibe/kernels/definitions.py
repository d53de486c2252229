# SPDX-License-Identifier: GPL-2.0
"""What each kernel is made of."""

from dataclasses import dataclass, replace
from pathlib import Path

from pibe_kbuild.kconfig import format_config, parse_config

_CONFIGS = Path(__file__).parent.parent / "configs"

TEST_MODULE = "tools/testing/selftests/pibe/module/"
NATIVE_PROFILE = "native.profile"


@dataclass(frozen=True)
class Tree:
    """An object directory. The kernels that share one differ by little more than a link."""

    name: str
    variables: tuple[str, ...] = ()
    targets: tuple[str, ...] = ("bzImage", "modules")
    image: str = "arch/x86/boot/bzImage"
    profiler: str = "profile"
    """The kernel that the optimised ones are trained on."""
    user_mode: bool = False
    """ARCH=um with the native benchmark built in: no modules, and no "make pibe-optimize"."""
    critical: bool = False
    """Other trees start when this one reaches its first link, which leaves CPUs idle."""


@dataclass(frozen=True)
class Definition:
    name: str
    tree: Tree
    fragments: tuple[str, ...]
    """Files in configs/, applied on top of allnoconfig."""
    options: tuple[str, ...] = ()
    optimized: bool = False
    """Built from the profile that the tree's profiler gives."""
    test_module: bool = False
    unused: tuple[str, ...] = ()
    """Prefixes of the overlay's files, as installed, that cannot change this kernel."""

    def requested_config(self) -> str:
        """Where two fragments name an option, the later one holds."""
        texts = [*((_CONFIGS / name).read_text() for name in self.fragments), *self.options]
        return format_config(parse_config("\n".join(texts)))


_OPTIMIZER = ("scripts/pibe/plugin/", "scripts/pibe/pibe_kbuild/")

_BASELINE = Definition(
    "baseline",
    Tree("plain", variables=("KCFLAGS=-gline-tables-only",)),
    fragments=("demo.config",),
    unused=(*_OPTIMIZER, "arch/x86/pibe/", "kernel/pibe/", "tools/objtool/pibe/"),
)
_HARDENED = Definition(
    "hardened",
    Tree("thunks", critical=True),
    fragments=("demo.config", "thunks.config"),
    options=("CONFIG_PIBE_KUNIT_TEST=m",),
    test_module=True,
)


def _hardened(
    name: str, *options: str, optimized: bool = False, unused: tuple[str, ...] = ()
) -> Definition:
    options = (*_HARDENED.options, *options)
    return replace(_HARDENED, name=name, options=options, optimized=optimized, unused=unused)


def _user_mode(
    name: str, *options: str, thunks: bool, optimized: bool = False, unused: tuple[str, ...] = ()
) -> Definition:
    tree = Tree(
        "um-thunks" if thunks else "um-plain",
        variables=(
            "ARCH=um",
            # GNU ld makes the last link, and cannot read bitcode.
            "CFLAGS_REMOVE_version-timestamp.o=-flto",
            # Stock asm-generic/io.h warns in nearly every file.
            "KCFLAGS=-Wno-null-pointer-arithmetic",
        ),
        targets=("vmlinux",),
        image="vmlinux",
        profiler="um-profile",
        user_mode=True,
        critical=thunks,
    )
    if optimized:
        profile = f'CONFIG_PIBE_OPTIMIZE_PROFILE="../../{NATIVE_PROFILE}"'
        options = ("CONFIG_PIBE_OPTIMIZE=y", profile, *options)
    fragments = ("um.config", "um-thunks.config") if thunks else ("um.config",)
    return Definition(f"um-{name}", tree, fragments, options, optimized, unused=unused)


# In the order of building: a profiler comes before the kernels that are trained on it.
KERNELS = {
    definition.name: definition
    for definition in (
        _BASELINE,
        _hardened("defended", unused=_OPTIMIZER),
        _hardened("profile", "CONFIG_PIBE_PROFILE=y", unused=("scripts/pibe/pibe_kbuild/",)),
        _hardened("pibe", optimized=True),
        _hardened("paper", "CONFIG_PIBE_OPTIMIZE=y", "CONFIG_PIBE_POLICY_PAPER=y", optimized=True),
        replace(
            _hardened("tracing", optimized=True),
            tree=Tree("tracing"),
            fragments=(*_HARDENED.fragments, "tracing.config"),
        ),
        _user_mode("baseline", thunks=False, unused=(*_OPTIMIZER, "tools/objtool/pibe/")),
        _user_mode("defended", thunks=True, unused=_OPTIMIZER),
        _user_mode("profile", "CONFIG_PIBE_PROFILE=y", thunks=True),
        _user_mode("pibe", "CONFIG_PIBE_SWITCH=y", thunks=True, optimized=True),
        _user_mode("paper", "CONFIG_PIBE_POLICY_PAPER=y", thunks=True, optimized=True),
        _user_mode("optimized", thunks=False, optimized=True),
    )
}
