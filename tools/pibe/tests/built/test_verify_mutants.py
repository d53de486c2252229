# SPDX-License-Identifier: GPL-2.0
"""Test that "pibe verify" refuses a real vmlinux in which a defence has been damaged.

Each test changes a copy of the kernel, somewhere on the way from a branch site to its target.
"""

import re

import pytest

from pibe.image import patches
from pibe.image.thunk_list import REGISTERS
from pibe.verify import features
from pibe.verify.boot import check_thunks
from pibe.verify.findings import DEFENCES, Findings
from pibe.verify.image import Image
from support import verdicts
from support.mutants import (
    ALTERNATIVE,
    CALL,
    INT3,
    JUMP,
    LFENCE,
    NOP,
    RELOAD,
    RET,
    Vmlinux,
    relative,
)

verify = verdicts.verify

RETURNS, RETPOLINES = ".return_sites", ".retpoline_sites"
R11 = "__x86_indirect_thunk_r11"
TRAP = CALL + relative(0, 1) + INT3
STORE_R11, STORE_RAX = b"\x4c\x89\x1c\x24", b"\x48\x89\x04\x24"
DROP = b"\x48\x8d\x64\x24\x08"
NO_TRAP, NO_FENCE = "sets no speculation trap", "has no fence before it leaves"
ASTRAY, NO_INT3 = "does not lead to the target", "has an exit that no INT3 follows"
NO_CHECK = "does not check that the target is an ENDBR"


@pytest.fixture(scope="module")
def copies(kernel, tmp_path_factory):
    made = {}

    def by_name(name):
        if name not in made:
            made[name] = Vmlinux(kernel(name).vmlinux, tmp_path_factory.mktemp(name))
        made[name].restore()
        return made[name]

    return by_name


@pytest.fixture
def vmlinux(copies):
    return copies("pibe")


def flaws(vmlinux, wanted=DEFENCES):
    """Return the faults of the thunks alone, which is quicker than decoding all the code."""
    findings = Findings("")
    check_thunks(Image(vmlinux.binary), frozenset(DEFENCES), frozenset(wanted), findings)
    return "\n".join(map(str, findings.faults))


def test_the_thunks_are_sound_before_any_change(vmlinux):
    assert flaws(vmlinux) == ""


@pytest.mark.parametrize(
    ("symbol", "old", "new", "entry", "flaw"),
    [
        ("pibe_fenced_return", LFENCE, NOP, "pibe_return_thunk", NO_FENCE),
        ("pibe_fenced_return", LFENCE, NOP, R11, NO_FENCE),
        ("pibe_fenced_return", RELOAD, NOP, "pibe_return_thunk", NO_FENCE),
        ("pibe_fenced_return", RELOAD + LFENCE, LFENCE + RELOAD, "pibe_return_thunk", NO_FENCE),
        ("pibe_fenced_return", RELOAD, b"\x48\xc1\x24\x20\x00", R11, NO_FENCE),
        ("pibe_fenced_return", RELOAD, b"\xeb\x06\xcc", R11, NO_FENCE),
        ("pibe_fenced_return", RELOAD, b"\x74\x06", R11, NO_FENCE),
        ("pibe_fenced_return", RELOAD, b"\xeb\xfe\xcc", R11, NO_TRAP),
        ("pibe_fenced_return", RELOAD, INT3, R11, "never reaches the target"),
        ("pibe_return_thunk", TRAP, RET + INT3, "pibe_return_thunk", NO_TRAP),
        ("pibe_return_thunk", TRAP + DROP, NOP, "pibe_return_thunk", NO_TRAP),
        ("pibe_return_thunk", TRAP, TRAP[:-1] + NOP, "pibe_return_thunk", NO_TRAP),
        ("pibe_return_thunk", DROP, NOP, "pibe_return_thunk", NO_TRAP),
        ("pibe_thunk_exit", RET + INT3, RET + NOP, "pibe_return_thunk", NO_INT3),
        ("pibe_thunk_exit", RET + INT3 * 2, b"\x58\xff\xe0", "pibe_return_thunk", NO_TRAP),
        (R11, TRAP, b"\x41\xff\xe3\xcc", R11, NO_TRAP),
        (R11, TRAP, TRAP[:-1] + NOP, R11, NO_TRAP),
        (R11, STORE_R11, STORE_RAX, R11, NO_FENCE),
        # A return also passes through the CPU's own stock thunk, so damage there counts too.
        ("srso_return_thunk", CALL, RET + INT3, "pibe_fenced_return", NO_TRAP),
        ("srso_alias_return_thunk", b"\x0f\x0b", NOP, "pibe_fenced_return", NO_TRAP),
        ("srso_alias_safe_ret", DROP, NOP, "pibe_fenced_return", NO_TRAP),
        ("retbleed_return_thunk", RET + INT3, NOP + RET, "pibe_return_thunk", NO_FENCE),
        ("its_return_thunk", RET + INT3, RET + NOP, "pibe_return_thunk", NO_INT3),
        ("call_depth_return_thunk", b"\x48\xc1", RET + INT3, "call_depth_return_thunk", NO_TRAP),
        ("__x86_indirect_call_thunk_r11", TRAP, NOP, "__x86_indirect_call_thunk_r11", NO_TRAP),
        ("__x86_indirect_jump_thunk_r11", TRAP, NOP, "__x86_indirect_jump_thunk_r11", NO_TRAP),
        ("srso_alias_untrain_ret", LFENCE, b"\x41\xff\xe3", "srso_alias_untrain_ret", "does not"),
    ],
)
def test_a_changed_thunk_is_refused(vmlinux, symbol, old, new, entry, flaw):
    vmlinux.replace(symbol, old, new)
    assert f"{entry}: it {flaw}" in flaws(vmlinux)


def test_every_register_is_followed(vmlinux):
    for register in REGISTERS:
        vmlinux.write(vmlinux.find(f"__x86_indirect_thunk_{register}", TRAP) + len(TRAP), NOP * 4)
    expected = {f"__x86_indirect_thunk_{register}: it {NO_TRAP}" for register in REGISTERS}
    assert expected <= set(flaws(vmlinux).splitlines())


def test_only_the_wanted_defences_are_required(vmlinux):
    vmlinux.replace("pibe_fenced_return", LFENCE, NOP)
    assert flaws(vmlinux, ["retpoline", "return-retpoline"]) == ""
    vmlinux.replace(R11, STORE_R11, STORE_RAX)
    assert flaws(vmlinux, ["retpoline"]) == f"{R11}: it {ASTRAY}"
    assert flaws(vmlinux, ["return-retpoline"]) == ""


@pytest.mark.parametrize(
    "condition", [features.RETPOLINE, features.ALWAYS, features.CALL_DEPTH, 5, 5 | 1 << 16]
)
def test_an_alternative_that_boot_may_apply_is_followed(vmlinux, condition):
    """A retpoline's first alternative is `lfence; jmp *%r11`, which PIBE's features rule out."""
    row = vmlinux.alternative_of(vmlinux.address_of(R11))
    vmlinux.write(row + 8, condition.to_bytes(4, "little"))
    assert f"{R11}: it {NO_TRAP}" in flaws(vmlinux)


def test_call_depth_tracking_must_leave_before_each_of_its_returns(vmlinux):
    start, size = vmlinux.binary.symbols["call_depth_return_thunk"][0][1:3]
    sites = [site for site in patches.alternatives(vmlinux.binary) if 0 <= site - start < size]
    assert len(sites) == 2
    for site in sites:
        vmlinux.restore()
        vmlinux.write(vmlinux.alternative_of(site) + ALTERNATIVE.size - 1, b"\0")
        assert f"call_depth_return_thunk: it {NO_TRAP}" in flaws(vmlinux)


def test_the_features_are_numbered_as_in_the_kernel(kernel, workspace):
    kernel("pibe")
    header = (workspace.source / "arch/x86/include/asm/cpufeatures.h").read_text()
    for name in "ALWAYS", "RETPOLINE", "RETPOLINE_LFENCE", "CALL_DEPTH":
        word, bit = re.search(rf"X86_FEATURE_{name}\s+\( *(\d+)\*32\+ *(\d+)\)", header).groups()
        assert getattr(features, name) == int(word) * 32 + int(bit)


def test_the_command_follows_the_thunks(vmlinux, verify):
    vmlinux.replace("pibe_fenced_return", LFENCE, NOP)
    verdict, reasons = verify(vmlinux.path)
    assert (verdict, f"pibe_return_thunk: it {NO_FENCE}" in reasons) == ("not protected", True)


def test_changed_sites_and_tables_are_refused(vmlinux, verify):
    at, expected = vmlinux.address_of, {}
    unused = {table: iter(vmlinux.sites(table).values()) for table in (RETURNS, RETPOLINES)}

    def site_with(cause, table=RETURNS):
        site = next(unused[table])
        function = vmlinux.binary.function_at(site)
        expected[f"{function.name}+{site - function.address:#x}"] = cause
        return site

    # Taking a site out of its table must not hide where it goes.
    for table, target in [
        (RETURNS, at("pibe_return_thunk") + len(TRAP)),
        (RETURNS, at("pibe_fenced_return")),
        (RETURNS, at("pibe_thunk_exit")),
        (RETURNS, at("pibe_private_return")),
        (RETURNS, at("__x86_return_thunk") + 1),
        (RETURNS, at("__static_call_return")),
        (RETURNS, at("srso_safe_ret")),
        (RETURNS, at("srso_alias_safe_ret") + len(DROP)),
        (RETURNS, at("srso_alias_untrain_ret")),
        (RETURNS, at("entry_untrain_ret")),
        (RETURNS, at("__pibe_switches_start")),
        (RETPOLINES, at(R11) + len(TRAP)),
        (RETPOLINES, at(R11) + len(TRAP) + len(STORE_R11)),
        (RETPOLINES, at("__x86_indirect_its_thunk_r11")),
        (RETPOLINES, at("__x86_indirect_call_thunk_r11")),
    ]:
        site = site_with("where no site may enter", table)
        vmlinux.redirect(site, target)
        vmlinux.unlist(site, table)

    site = site_with("bare indirect call in exempt code")
    vmlinux.redirect(site, vmlinux.find("common_startup_64", b"\x31\xed\xff\x15") + 2)
    vmlinux.unlist(site, RETURNS)

    vmlinux.unlist(site_with(f"missing from {RETURNS}"), RETURNS)
    vmlinux.redirect(site_with(f"{RETURNS} lists it"), at("schedule"))
    vmlinux.redirect(site_with(f"{RETPOLINES} lists it", RETPOLINES), at("schedule"))
    site = site_with("no plain 32-bit jump")
    vmlinux.write(vmlinux.instruction_at(site).next_ip - len(JUMP) - 4, CALL)

    # A thunk's `jmp *%r11` is exempt there, but not where another alternative copies it.
    choices = patches.alternatives(vmlinux.binary)
    row = next(vmlinux.alternative_of(site) for site in choices if not choices[site][0].replacement)
    bare = choices[at(R11)][-1].replacement
    site = site_with("bare indirect jump")
    # Any byte of the site that was left over would be decoded together with the code after it.
    vmlinux.set_alternative(row, site, len(vmlinux.instruction_at(site)), bare, features.ALWAYS)

    row = at("__start___jump_table")
    site = site_with("a static key")
    vmlinux.write(row, relative(row, site) + relative(row + 4, at("pibe_thunk_exit")))

    verdict, reasons = verify(vmlinux.path)
    found = dict(line.split(": ", 1) for line in reasons.splitlines())
    assert verdict == "not protected"
    for place, cause in expected.items():
        assert cause in found.pop(place, "nothing"), place
    assert found == {}


@pytest.mark.jumpswitch
@pytest.mark.parametrize(
    ("symbol", "old", "new", "entry", "flaw"),
    [
        ("pibe_endbr_thunk_r11", b"\x0f\x0b", NOP, R11, NO_CHECK),
        ("pibe_endbr_thunk_r11", b"\xe3\x02\x0f", b"\xeb\x02\xcc", R11, NO_CHECK),
        ("pibe_endbr_thunk_r11", b"\x0d\xf0\xe1\x05", b"\x0e\xf0\xe1\x05", R11, NO_CHECK),
        ("pibe_endbr_thunk_r11", b"\x4c\x89\xd9", b"\x4c\x89\xd1", R11, NO_CHECK),
        ("pibe_endbr_thunk_r11", b"\x8b\x09", NOP, R11, NO_CHECK),
        ("pibe_endbr_thunk_r11", b"\x59" + TRAP, NOP + TRAP, R11, ASTRAY),
        ("pibe_endbr_thunk_r11", TRAP, TRAP[:-1] + NOP, R11, NO_TRAP),
        ("pibe_endbr_thunk_r11", INT3 * 2, NOP, R11, NO_INT3),
        ("pibe_return_miss", b"\x50\x51", RET + INT3, "pibe_return_miss", NO_TRAP),
        ("pibe_call_miss_rax", DROP, b"\xff\xe0", "pibe_indirect_misses", NO_TRAP),
    ],
)
def test_a_changed_endbr_check_or_recorder_is_refused(copies, symbol, old, new, entry, flaw):
    vmlinux = copies("gcc")
    vmlinux.replace(symbol, old, new)
    assert f"{entry}: it {flaw}" in flaws(vmlinux)


@pytest.mark.jumpswitch
def test_a_kernel_with_ibt_passes_unless_a_site_enters_the_check(copies, verify):
    vmlinux = copies("gcc")
    assert verify(vmlinux.path) == ("protected", "")
    site = next(iter(vmlinux.sites(RETPOLINES).values()))
    vmlinux.redirect(site, vmlinux.address_of("pibe_endbr_thunk_r11"))
    assert "branch into pibe_endbr_thunk_r11, where no site" in verify(vmlinux.path)[1]
