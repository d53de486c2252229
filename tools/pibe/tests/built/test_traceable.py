# SPDX-License-Identifier: GPL-2.0
"""Test that the fleet kernel keeps the names, ftrace entries and BTF of stock without LTO."""

import re
from pathlib import Path

import pytest

from pibe.support.programs import require, run
from support.lost_functions import gained, lost, reordered
from support.traceable import VMLINUX, Function, parts

pytestmark = pytest.mark.fleet

# Under LTO, stock Linux wraps each initcall and each PCI fixup in a function of this kind.
LTO_STUB = re.compile(r"__initstub__|__UNIQUE_ID_")


def is_pibes(function):
    return "pibe" in Path(function.source).parts


@pytest.fixture(scope="module")
def builds(kernel):
    """For vmlinux and each stock module: its functions on the baseline, and on fleet."""
    ours = parts(kernel("fleet"))
    return {
        name: (part.functions, ours[name].functions)
        for name, part in parts(kernel("fleet-baseline")).items()
        if not name.startswith("pibe_")
    }


class Bitcode:
    """The object of each source file, as the compiler left it before any link."""

    def __init__(self, objects):
        self._objects = objects

    def _inspect(self, function, tool, *options):
        # Only the test modules, which are built out of tree, have no directory.
        top = self._objects if "/" in function.source else Path(f"{self._objects}-test-module")
        return run([require(tool, "llvm-22"), *options, (top / function.source).with_suffix(".o")])

    def defines(self, function):
        return function.name in self._inspect(function, "llvm-nm", "--defined-only", "-j").split()

    def has_only_weak_aliases_to(self, function):
        text = self._inspect(function, "llvm-dis", "-o", "-")
        uses = re.findall(rf"^(?!define ).*@{function.name}\b.*", text, re.MULTILINE)
        return bool(uses) and all(re.match(r"@\w+ = weak .*\balias ", use) for use in uses)


@pytest.fixture(scope="module")
def bitcode(objects_of):
    with objects_of("fleet") as objects:
        yield Bitcode(objects)


def everywhere(compare, builds):
    return {function: what for pair in builds.values() for function, what in compare(*pair).items()}


def described(changes):
    return sorted(f"{each.source}:{each.name}: {what}" for each, what in changes.items())


def test_the_comparison_has_something_to_compare(builds):
    for name, example in ((VMLINUX, "vfs_read"), ("ext4", "ext4_sync_file")):
        [function] = [each for each in builds[name][0] if each.name == example]
        assert function.is_global and function.is_traced and function.prototypes
        assert function.source.startswith("fs/")


def test_no_global_function_loses_anything(builds):
    assert described({f: what for f, what in everywhere(lost, builds).items() if f.is_global}) == []


@pytest.fixture(scope="module")
def static_losses(builds):
    return {each: what for each, what in everywhere(lost, builds).items() if not each.is_global}


@pytest.fixture(scope="module")
def is_noinstr(kernel):
    vmlinux = parts(kernel("fleet-baseline"))[VMLINUX]
    extent = vmlinux.binary.between("__noinstr_text_start", "__noinstr_text_end")

    def test(function):
        addresses = vmlinux.binary.code_named(function.name)
        return any(at in extent and vmlinux.source_at(at) == function.source for at in addresses)

    return test


def test_under_one_percent_of_static_functions_lose_anything(builds, static_losses):
    statics = [each for stock, _ in builds.values() for each in stock if not each.is_global]
    print(f"{len(static_losses)} of {len(statics)} static functions")
    assert len(static_losses) < len(statics) / 100


def test_each_loss_of_a_static_function_has_its_reason(static_losses, bitcode, is_noinstr):
    def has_reason(function):
        return (
            # The compiler inlined it within its file, or the thunks' options configured it out.
            not bitcode.defines(function)
            # Nothing can call it once other files have overridden those aliases.
            or bitcode.has_only_weak_aliases_to(function)
            # Stock can neither trace nor probe noinstr code.
            or is_noinstr(function)
        )

    assert described({f: what for f, what in static_losses.items() if not has_reason(f)}) == []


def test_no_reason_fits_an_ordinary_function(bitcode, is_noinstr):
    function = Function("vfs_read", "fs/read_write.c", True, True, frozenset())
    assert bitcode.defines(function)
    assert not bitcode.defines(function._replace(name="vfs_read.part.slow"))
    assert not bitcode.has_only_weak_aliases_to(function)
    assert not is_noinstr(function)


def test_the_link_adds_no_ftrace_entry(builds, bitcode):
    """A new entry belongs to a function that stock lacks, and that its own file has compiled.

    That is PIBE's own code, the code of the thunks' options, a stub of LTO, or a function that the
    compiler has inlined everywhere only in the stock build.
    """
    gains = everywhere(gained, builds)
    assert described({f: what for f, what in gains.items() if what != "name"}) == []
    others = {f: what for f, what in gains.items() if not (is_pibes(f) or LTO_STUB.match(f.name))}
    assert described({f: what for f, what in others.items() if not bitcode.defines(f)}) == []
    print(f"{len(gains)} new entries, of which {len(others)} are neither PIBE's nor stubs")
    assert len(others) < sum(each.is_traced for stock, _ in builds.values() for each in stock) / 100


def test_functions_of_one_name_keep_their_order(builds):
    assert everywhere(reordered, builds) == {}


def test_pibe_takes_no_name_that_stock_uses(builds):
    """A namesake would shift old_sympos, make a kprobe ambiguous, and displace the name's BTF."""
    own = {each.name for each in builds[VMLINUX][1] if is_pibes(each)}
    taken = {each.name for stock, _ in builds.values() for each in stock if each.is_traced}
    assert own and own & taken == set()
