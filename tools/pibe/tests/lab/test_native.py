# SPDX-License-Identifier: GPL-2.0
"""Test "pibe bench --native", with scripts in place of the kernels and a stand-in for make."""

import json
import os
import random
import shutil
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from pibe import cli
from pibe.installer import table
from pibe.lab.bench import comparison
from pibe.lab.bench.figures import OperationFigures
from pibe.lab.bench.native import command, model, overheads
from pibe.lab.kernels.native import sources
from pibe.lab.kernels.workspace import Workspace
from pibe.lab.workloads import user_mode
from pibe.support.errors import PibeError
from support import fake_project, stock_trees
from support.fake_project import DEMO, HARDENED
from support.fake_user_mode import TICKS, fake_kernel, print_results
from support.file_trees import assert_refused, edit, snapshot, touched_by

project = fake_project.project


def noisy_rounds(generator, count, overhead):
    """Return a kernel's timings and the baseline's, on a machine whose speed drifts."""

    def boot(scale):
        return {test: t * scale * generator.lognormvariate(0, 0.05) for test, t in TICKS.items()}

    speeds = [generator.uniform(1, 2) for _ in range(count)]
    return [boot(speed * (1 + overhead)) for speed in speeds], [boot(speed) for speed in speeds]


@pytest.mark.parametrize("rounds", [3, 20])
def test_intervals_cover_the_truth_95_times_in_100(rounds):
    generator = random.Random(rounds)
    trials = [overheads.compare(*noisy_rounds(generator, rounds, 0.3)) for _ in range(400)]
    intervals = [i for t in trials for i in (t.loops, t.mix, *t.tests.values())]
    covered = sum(interval.low <= 0.3 <= interval.high for interval in intervals)
    assert covered / len(intervals) == pytest.approx(0.95, abs=0.015)


def test_drift_does_not_widen_an_interval():
    loops = overheads.compare(*noisy_rounds(random.Random(0), 20, 0.3)).loops
    assert loops.high - loops.low < 0.06


def test_the_mean_is_geometric_and_leaves_out_the_mix():
    baseline = [{"read": 10, "stat": 1000, "mix": 10}] * 2
    found = overheads.compare([{"read": 40, "stat": 1000, "mix": 90}] * 2, baseline)
    assert (found.loops.mean, found.mix.mean) == pytest.approx((1, 8))
    assert found.worst == "read"


def counts(thunks_per_instruction):
    """Return made-up counts that give the timings in TICKS if an instruction takes half a tick."""
    return {
        test: OperationFigures(0, 2 * ticks, 0, 2 * ticks * thunks_per_instruction, 0, 0)
        for test, ticks in TICKS.items()
    }


def test_the_model_finds_the_prices_that_made_the_timings():
    defended = {
        test: OperationFigures(0, 3 * t, 0, 7, 0, 0) for test, t in TICKS.items() if test != "mix"
    }
    timings = {test: 0.5 * figures.instructions + 30 * 7 for test, figures in defended.items()}
    # Only the tests that are alike in both benchmarks may count.
    prices = model.fit(([TICKS], counts(0)), ([timings | {"null": 1e6}], defended))
    assert (prices.instruction, prices.thunk) == pytest.approx((0.5, 30))


def test_the_modelled_overhead_is_a_geometric_mean():
    baseline = counts(0)
    one_slow_test = baseline | {"read": counts(0.1)["read"]}
    overhead = model.Prices(instruction=0.5, thunk=15).overhead(one_slow_test, baseline)
    assert overhead == pytest.approx(4 ** (1 / len(TICKS)) - 1)


def test_results_are_read_from_among_other_lines():
    output = "Core dump limits :\n\nresult: null 5000 200\nno result: x 1 1\nresult: mix 90 20\n"
    assert user_mode.parse_timings(output) == {"null": 25, "mix": 4.5}


@pytest.mark.parametrize("output", ["", "result: null 5000 200\n", "result: mix 90"])
def test_output_that_stops_early_is_an_error(output):
    with pytest.raises(PibeError, match="halted before it had timed every test"):
        user_mode.parse_timings(output)


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo 'pibe: tcp gave a wrong result' >&2; exit 1", "tcp gave a wrong result"),
        ("kill -TERM 0", "died of signal 15"),
        ("exec sleep 60", "um-pibe did not halt"),
    ],
)
def test_a_kernel_that_panics_or_hangs_is_an_error(tmp_path, monkeypatch, script, cause):
    monkeypatch.setattr(user_mode, "_TIMEOUT_SECONDS", 2)
    with pytest.raises(PibeError, match=cause):
        user_mode.time_operations(fake_kernel(Workspace(tmp_path), "um-pibe", script))


def test_training_takes_only_a_whole_profile(tmp_path):
    start = r"printf 'boot\nprofile:\n# edges 0\n'"
    whole = fake_kernel(Workspace(tmp_path), "whole", f"{start}; echo end of profile; echo halt")
    assert user_mode.train(whole) == b"# edges 0\n"
    with pytest.raises(PibeError, match="cut printed no profile"):
        user_mode.train(fake_kernel(Workspace(tmp_path), "cut", start))


OVERHEADS = {"baseline": 0, "defended": 2, "paper": 0.5, "pibe": 0.1, "optimized": -0.2}


@pytest.fixture
def bench(tmp_path, monkeypatch, capsys):
    """bench(ARGUMENT...) is the status and output of the command, on kernels with OVERHEADS."""
    for name, overhead in OVERHEADS.items():
        fake_kernel(Workspace(tmp_path), f"um-{name}", print_results(1 + overhead))
        fake_kernel(Workspace(tmp_path), name, "")

    def outcome(name):
        suite = SimpleNamespace(tests=counts(OVERHEADS[name] / 40))
        return SimpleNamespace(suites={"lmbench": suite}, leaks=[])

    monkeypatch.setattr(
        comparison, "measure", lambda x86, *_: {k.name: outcome(k.name) for k in x86}
    )
    monkeypatch.setenv("PIBE_BUILD", str(tmp_path))
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        return cli.main(["bench", "--no-build", "--rounds", "2", *arguments]), *capsys.readouterr()

    return run


def test_json(bench):
    status, out, _ = bench("--native", "--json")
    report = json.loads(out)
    assert status == 0
    assert list(report["summary"]) == list(OVERHEADS)
    for name, overhead in OVERHEADS.items():
        summary = report["summary"][name]
        interval = pytest.approx(dict.fromkeys(["mean", "low", "high"], overhead))
        assert summary["overhead"] == interval
        assert summary["mix"] == interval
        assert summary["worst"].keys() == {"test", "mean", "low", "high"}
        assert summary["modelled_x86"] == (None if name == "optimized" else pytest.approx(overhead))
        assert report["tests"][name] == dict.fromkeys(TICKS.keys() - {"mix"}, interval)
    assert report["baseline_ticks"] == TICKS
    assert report["model_ticks"] == pytest.approx({"instruction": 0.5, "thunk": 20})
    assert report["rounds"] == 2
    assert "User-Mode Linux" in report["method"]


def test_tables_always_show_defended(bench):
    status, out, _ = bench("--native", "--kernel", "optimized")
    rows = [" ".join(line.split()) for line in out.splitlines()]
    assert status == 0
    assert "stat 300 +200.0% -20.0%" in rows
    assert "geometric mean +200.0% -20.0%" in rows
    assert "x86, modelled +200.0% -" in rows


def test_the_chart_labels_each_bar_and_repeats_exactly(bench, tmp_path):
    for name in ("first.svg", "second.svg"):
        assert bench("--native", "--chart", name)[0] == 0
    chart = (tmp_path / "first.svg").read_bytes()
    texts = [text.text.strip() for text in ElementTree.fromstring(chart).findall(".//{*}text")]
    assert {"all defences", "all defences, PIBE", "no defences, PIBE"} <= set(texts)
    assert [texts.count(label) for label in ("+200%", "+50%", "+10%", "-20%")] == [2] * 4
    assert chart == (tmp_path / "second.svg").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--native --kernel profile", "cannot time profile; it has defended, paper"),
        ("--native --rounds 1", "needs --rounds 2 or more"),
        ("--native --suite held-out", "--suite does not apply with --native"),
        ("--native --sites 3", "--sites does not apply with --native"),
        ("--native --chart absent/chart.svg", "absent is not a directory"),
        ("--chart .", "is a directory"),
        ("--kernel um-pibe", "add --native"),
    ],
)
def test_wrong_arguments_stop_the_command_before_any_boot(bench, monkeypatch, arguments, cause):
    monkeypatch.setattr(command, "time_operations", pytest.fail)
    status, out, err = bench(*arguments.split())
    assert (status, out) == (1, "")
    assert cause in err


def test_a_missing_kernel_names_the_command_that_builds_it(bench, tmp_path):
    shutil.rmtree(tmp_path / "kernels/um-paper")
    status, _, err = bench("--native")
    assert status == 1
    assert "'pibe bench --native --kernel paper' builds it" in err


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    """Return a tree with only those files of stock Linux that the native benchmark hooks."""
    root = tmp_path_factory.mktemp("stock")
    for name in {
        "Makefile",
        "Kconfig",
        *(hook.file for hook in table.load([sources._HOOKS]).hooks),
    }:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(stock_trees.installed() / name, root / name)
    return root


@pytest.fixture
def tree(stock, tmp_path):
    return shutil.copytree(stock, tmp_path / "linux")


@pytest.fixture
def ours(tmp_path, monkeypatch):
    """A copy of the benchmark's sources, which the test may edit."""
    root = tmp_path / "native"
    monkeypatch.setattr(sources, "_FILES", shutil.copytree(sources._FILES, root / "um"))
    monkeypatch.setattr(sources, "_HOOKS", shutil.copyfile(sources._HOOKS, root / "um.toml"))
    return root


def test_install_hooks_the_benchmark_in_and_a_second_touches_nothing(tree):
    sources.install(tree)
    assert "pibe/" in (tree / "arch/um/Kbuild").read_text()
    assert (tree / "arch/um/pibe/driver.c").is_file()
    assert os.access(tree / "arch/um/pibe/objtool.sh", os.X_OK)
    assert not touched_by(sources.install, tree)


def test_changed_sources_give_the_tree_of_a_first_install(stock, tree, ours, tmp_path):
    sources.install(tree)
    edit(ours / "um.toml", "+= pibe/", "+= other/")
    hooks, _, _ = (ours / "um.toml").read_text().partition("[hook.longjmp-include]")
    (ours / "um.toml").write_text(hooks)
    (ours / "um/training.c").unlink()

    touched = {path.name for path in touched_by(sources.install, tree) if path.is_file()}
    assert touched == {"Kbuild", "setjmp_64.S", ".pibe-native.json"}
    fresh = shutil.copytree(stock, tmp_path / "fresh")
    sources.install(fresh)
    assert snapshot(tree) == snapshot(fresh)


def test_a_hook_that_does_not_fit_changes_nothing(tree):
    edit(tree / "arch/x86/um/setjmp_64.S", "jmp *56(%rdi)", "ud2")
    assert_refused(sources.install, tree, r"hook longjmp does not fit.*setjmp_64\.S")


def test_stray_files_are_not_sources(ours):
    before = sources.read()
    (ours / "um/__pycache__").mkdir()
    for name in (".driver.c.swp", "driver.c~"):
        (ours / "um" / name).touch()
    assert sources.read() == before


NATIVE = ("um-baseline", "um-defended", "um-paper", "um-pibe", "um-optimized")
TRAINED = {"um-paper", "um-pibe", "um-optimized"}
ALL_STEPS = {*NATIVE, "um-profile", "um-training"}


@pytest.mark.parametrize("cpus", [1, 2, 8])
def test_each_tree_is_trained_once_and_before_it_is_optimised(project, monkeypatch, cpus):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(cpus)))
    names = (*DEMO, *NATIVE)
    project.build(*names)
    assert sorted(project.done) == sorted([*ALL_STEPS, *HARDENED, "baseline", "training"])
    order = project.done.index
    assert order("um-profile") < order("um-training") < min(map(order, TRAINED))
    assert order("profile") < order("training") < order("pibe")
    assert (project.workspace.root / "native.profile").read_bytes() == b"native first profile"
    assert project.workspace.profile.read_bytes() == b"first profile"
    assert project.build(*names) == set()


def test_a_kernel_waits_for_its_profiler_in_another_tree(project):
    project.build("um-optimized")
    assert project.done == ["um-profile", "um-training", "um-optimized"]


def test_a_failed_profiler_releases_the_tree_that_waits(project):
    project.write("build/faults", "fail um-thunks")
    with pytest.raises(PibeError, match="um-profile did not build"):
        project.build("um-optimized")
    assert project.done == ["um-profile"]


@pytest.mark.parametrize(
    ("edited", "redone"),
    [
        ("native/um/driver.c", ALL_STEPS),
        ("native/um.toml", ALL_STEPS),
        ("overlay/kernel/pibe/status.c", ALL_STEPS),
        ("overlay/scripts/pibe/plugin/Policy/Planner.cpp", {"um-profile", "um-training", *TRAINED}),
        ("build/native.profile", TRAINED),
    ],
)
def test_an_edit_rebuilds_the_native_kernels_that_it_can_change(project, ours, edited, redone):
    project.build("baseline", *NATIVE)
    project.write(edited, "new")
    assert project.build("baseline", *NATIVE) == redone
