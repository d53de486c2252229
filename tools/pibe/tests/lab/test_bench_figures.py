# SPDX-License-Identifier: GPL-2.0
"""Test how the benchmark computes its figures from counts, and the text size from a vmlinux."""

import subprocess
from collections import Counter

import pytest

from pibe.lab.bench.comparison import with_baselines
from pibe.lab.bench.counting import Counts, pair_up
from pibe.lab.bench.figures import compare, rank_sites
from pibe.lab.bench.image import Image
from pibe.lab.demo import check_status
from pibe.support.errors import PibeError
from pibe.support.programs import require


def counts(iterations, instructions, branches, thunks=(), bare=(), switches=()):
    return Counts(iterations, instructions, branches, 0, *map(Counter, (thunks, bare, switches)))


BASELINE = {"small": counts(10, 1000, 100), "large": counts(1, 5000, 1000)}
SUITE = {
    "small": counts(20, 4000, 0, thunks={1: 60}, bare={2: 40}),
    "large": counts(1, 2500, 0, thunks={1: 10, 3: 90}, switches={3: 500}),
}


def test_every_test_weighs_the_same():
    figures = compare(SUITE, BASELINE)
    assert [test.residual for test in figures.tests.values()] == pytest.approx([0.5, 0.1])
    assert figures.residual == pytest.approx(0.3)
    assert figures.instructions == pytest.approx(1), "the geometric mean of 2 and 1/2"
    assert figures.bare == 40


def test_sites_add_up_to_the_residual():
    sites = rank_sites(SUITE, BASELINE)
    assert [site.residual for site in sites] == pytest.approx([0.155, 0.1, 0.045])
    assert [(site.address, site.switched, site.worst_test) for site in sites] == [
        (1, False, "small"),
        (2, False, "small"),
        (3, True, "large"),
    ]


def test_translations_of_one_address_are_added():
    window = (
        '{"instructions": 9, "branches": 8, "unfenced": 0, "sites": [[7,1,0,0,0], [7,2,0,4,0]]}'
    )
    expected = counts(5, 9, 8, thunks={7: 3}, switches={7: 4})
    assert pair_up(["lmbench null 5"], [window]) == {"lmbench": {"null": expected}}


@pytest.mark.parametrize("tests", [[], ["lmbench null 5"]])
def test_missing_counts_are_an_error(tests):
    with pytest.raises(PibeError, match="QEMU counted 0"):
        pair_up(tests, [])


def link(tmp_path, assembly):
    command = [require("clang", "clang-22"), "-xassembler", "-", "-nostdlib", "-static"]
    source = f".globl _start\n_start: .fill 100, 1, 0x50\n{assembly}\n"
    subprocess.run([*command, "-o", tmp_path / "vmlinux"], input=source, text=True, check=True)
    return Image(tmp_path / "vmlinux")


def test_text_has_stubs_and_their_table_but_no_padding(tmp_path):
    image = link(
        tmp_path,
        """
        .balign 0x200000, 0xcc
        .fill 20, 1, 0x50
        __pibe_switches_start: .fill 4000, 1, 0xcc
        __pibe_switches_end:
        .section .init.text, "ax"; .fill 3, 1, 0x50
        .section .pibe_switches, "a"; .fill 50000, 1, 1
        .data; .fill 600000, 1, 1
        """,
    )
    assert image.text_bytes() == 54123
    assert [len(stubs) for stubs in image.switches] == [4000]


def test_stock_thunks_alone_do_not_count(tmp_path):
    stock = "__x86_indirect_thunk_array: nop; srso_alias_safe_ret: nop"
    assert link(tmp_path, stock).thunks == []
    assert len(link(tmp_path, f"{stock}; __pibe_thunks_end:").thunks) == 2


def test_each_kernel_is_compared_with_the_baseline_of_its_configuration():
    names = with_baselines(["pibe", "defconfig-pibe", "by-hand", "defconfig-baseline"])
    assert names == ["baseline", "pibe", "defconfig-baseline", "defconfig-pibe", "by-hand"]


STATUS = "retpoline: on\nreturn-retpoline: on\nlvi: on\nprofile: demo.profile sha256:00\n"


@pytest.mark.parametrize(
    ("status", "fault"),
    [
        (STATUS.replace("lvi: on", "lvi: off"), "lvi is off"),
        (STATUS.replace("demo.profile sha256:00", "none"), "names no profile"),
        ("", "retpoline is missing"),
    ],
)
def test_the_demo_checks_the_running_kernel(status, fault):
    check_status(STATUS)
    with pytest.raises(PibeError, match=fault):
        check_status(status)
