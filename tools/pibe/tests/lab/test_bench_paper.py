# SPDX-License-Identifier: GPL-2.0
"""Test "pibe bench --paper", with scripts and made-up reports in place of the kernels."""

import json
import shutil
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from pibe import cli
from pibe.lab.bench import comparison
from pibe.lab.bench.paper import sections
from pibe.lab.kernels.definitions import KERNELS, VARIANTS
from pibe.lab.kernels.workspace import Workspace
from support.fake_user_mode import fake_kernel, print_results

EDGES = [
    *(f"10\tf\ttarget{number}\t1\tindirect" for number in range(9)),
    "10\tf\ttarget0\t2\tindirect",
    "500\tf\tg\t3\tdirect",
]
PLAN = "weight-matched\t600\nweight-indirect\t100\ninlined\t7\ninlined-weight\t300\n"
CHECK = "nr_sections: 9\nthunked-returns\t40\nexempt\t2\tf\twhy\nexempt\t3\tg\twhy\n"
DECISIONS = """\
pibe-decisions 1 paper no-switches 0
inlined f g direct 300.0 f:1
kept f g direct 60.0 f:2 Rule3 why
kept f g direct 240.0 f:3 Section why
end
""".replace(" ", "\t")
# This stand-in for a User-Mode kernel takes twice the time, or three times with only LVI fences.
SLOW = f"""
case "$*" in *=lvi) {print_results(3)};; *) {print_results(2)};; esac
printf '\\ndefence: chosen\\n'
"""


@pytest.fixture
def paper(tmp_path, monkeypatch, capsys):
    workspace = Workspace(tmp_path)
    fake_kernel(workspace, "um-baseline", print_results(1))
    fake_kernel(workspace, "um-defended", SLOW)
    fake_kernel(workspace, "um-pibe", f"{print_results(1.5)}\necho defence: chosen")
    for size, name in enumerate(("baseline", "defended", "pibe", "paper-99"), 1):
        kernel = fake_kernel(workspace, name, "")
        kernel.image.write_bytes(bytes(size))
        kernel.profile.write_text("\n".join(["# pibe-profile 1", *EDGES]))
        kernel.plan.write_text(PLAN)
        kernel.decisions.write_text(DECISIONS)
        kernel.check.write_text(CHECK)

    tests = {"null": SimpleNamespace(thunks=1, branches=4)}
    suite = SimpleNamespace(tests=tests, residual=0.25, instructions=1, bare=0)
    outcome = SimpleNamespace(suites={"lmbench": suite}, text_bytes=1, leaks=[])
    monkeypatch.setattr(comparison, "measure", lambda x86, *_: {k.name: outcome for k in x86})
    monkeypatch.setenv("PIBE_BUILD", str(tmp_path))
    monkeypatch.chdir(tmp_path)

    def run(arguments):
        return cli.main(
            ["bench", "--paper", "--no-build", *arguments.split()]
        ), *capsys.readouterr()

    return run


def test_every_table(paper):
    status, out, err = paper("--rounds 2 --json")
    report = json.loads(out)
    assert status == 0
    slowdowns = {row: figures["unoptimized"]["mean"] for row, figures in report["defences"].items()}
    assert slowdowns == pytest.approx({"none": 0, "retpoline": 1, "return": 1, "lvi": 2, "all": 1})
    assert report["defences"]["all"]["pibe"]["mean"] == pytest.approx(0.5)
    assert report["defences"]["all"]["thunks"] == 0.25
    assert report["targets"]["1"] == {"sites": 1, "weight": 0.1}
    assert report["targets"]["over 6"] == {"sites": 1, "weight": 0.9}
    assert report["eliminated"]["paper-99"]["inlined_weight"] == 0.5
    assert [*report["not_inlined"]["paper-99"].values()] == [0, 0, 0.1, 0.4]
    assert report["protected"]["pibe"]["exempt"] == 5
    assert report["size"]["pibe"]["image"] == 0.5
    assert report["size"]["pibe"]["image_absolute"] == 2

    assert set(report["budgets"]["paper-99.9"].values()) == {None}
    assert "not measured: paper-99.9, " in err


def test_counts_alone_need_no_user_mode_kernel(paper, tmp_path):
    shutil.rmtree(tmp_path / "kernels/um-baseline")
    status, out, _ = paper("--rounds 0 --chart chart.svg")
    assert status == 0
    assert "paper-99 - 25.00% 1.00x" in " ".join(out.split())
    texts = [text.text.strip() for text in ElementTree.parse("chart.svg").iterfind(".//{*}text")]
    assert texts.count("25.00%") == 3
    assert "um-baseline/vmlinux does not exist" in paper("--rounds 2")[2]


def test_a_kernel_that_cannot_choose_its_defence_is_not_timed(paper, tmp_path):
    (tmp_path / "kernels/um-pibe/vmlinux").write_text(f"#!/bin/sh\n{print_results(1)}")
    status, out, err = paper("--rounds 2")
    assert (status, out) == (1, "")
    assert "ignored pibe_defence=" in err


def test_every_kernel_of_the_evaluation_can_be_built():
    wanted = {*sections.COUNTED, *(f"um-{name}" for name in sections.TIMED)}
    assert wanted <= {*KERNELS, *VARIANTS}
