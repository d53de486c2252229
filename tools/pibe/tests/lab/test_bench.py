# SPDX-License-Identifier: GPL-2.0
"""Test the benchmark's driver and branch counter on real kernels, and what they say of PIBE."""

import json
import re
from collections import Counter
from functools import cache, partial
from xml.etree import ElementTree

import pytest

from pibe import cli
from pibe.lab.bench import comparison
from pibe.lab.bench.figures import compare
from pibe.lab.bench.image import Image
from pibe.lab.workloads import training
from support.counting import bare_places, count_briefly, every_test

# In order, these CPUs get no stock return thunk, those for Retbleed and SRSO, SRSO's alias thunk,
# and the one for ITS.
CPUS = ("max", "EPYC-Rome", "EPYC-Milan", "Skylake-Client")


@pytest.fixture(scope="module")
def counted(kernel):
    @cache
    def run(name, cpu):
        return count_briefly(kernel(name), ["lmbench", "held-out"], cpu)

    return lambda name, cpu="max": run(name, cpu)


def test_the_baseline_has_only_bare_branches(counted):
    assert len(counted("baseline")["lmbench"]) == 20
    assert len(counted("baseline")["held-out"]) >= 10
    for name, counts in every_test(counted("baseline")).items():
        assert counts.bare.total() == counts.branches >= counts.iterations, name
        assert not counts.thunks and not counts.switches, name


def test_lmbench_tests_weigh_about_the_same(counted):
    branches = [counts.branches for counts in counted("baseline")["lmbench"].values()]
    assert max(branches) < 8 * min(branches)


@pytest.mark.parametrize("region", ["thunks", "switches"])
def test_entries_are_counted_exactly(kernel, monkeypatch, region):
    """Each write to /dev/null calls write_null() once, and that ends in an unfenced return."""
    monkeypatch.setattr(Image, region, property(lambda image: [image.extent("write_null")]))
    tests = count_briefly(kernel("baseline"), ["lmbench"])["lmbench"]
    write = tests["write"]
    assert list(getattr(write, region).values()) == [write.iterations]
    assert write.unfenced == (write.iterations if region == "thunks" else 0)
    assert not getattr(tests["read"], region)
    [(symbol, source)] = Image(kernel("baseline").vmlinux).describe(list(getattr(write, region)))
    assert re.fullmatch(r"\w+_write\+0x\w+ read_write\.c:\d+", f"{symbol} {source}")


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("name", ["defended", "pibe"])
def test_hardened_kernels_execute_no_bare_branch(kernel, counted, name, cpu):
    assert bare_places(kernel(name), counted(name, cpu)) == []
    assert sum(counts.thunks.total() for counts in every_test(counted(name, cpu)).values()) > 0


@pytest.mark.parametrize("name", ["defended", "pibe"])
def test_without_a_stock_thunk_every_return_follows_its_fence(counted, name):
    assert sum(counts.unfenced for counts in every_test(counted(name)).values()) == 0


def test_defended_enters_one_thunk_for_each_branch(counted):
    figures = compare(counted("defended")["lmbench"], counted("baseline")["lmbench"])
    assert figures.residual == pytest.approx(1, abs=0.15)


def test_pibe_leaves_few_thunks_and_adds_no_instructions(counted):
    figures = compare(counted("pibe")["lmbench"], counted("baseline")["lmbench"])
    assert figures.residual < 0.03
    assert figures.instructions < 1


def test_pibe_leaves_few_thunks_in_a_driver_that_it_was_not_trained_on(kernel):
    pibe, baseline = (
        count_briefly(kernel(name), ["lmbench-unseen"])["lmbench-unseen"]
        for name in ("pibe", "baseline")
    )
    assert compare(pibe, baseline).residual < 0.03


def test_counting_adds_at_most_half_of_the_instructions(kernel, counted):
    start = "echo 1 >/sys/kernel/debug/pibe/enable"
    counting, idle = (
        compare(
            count_briefly(kernel("profile"), ["lmbench"], prepare=script)["lmbench"],
            counted("baseline")["lmbench"],
        ).instructions
        for script in (start, "")
    )
    print(f"{counting:.3f} times the baseline's instructions; {idle:.3f} while not counting")
    assert idle < counting <= 1.5


def test_pibe_keeps_to_its_size_budget(kernel):
    pibe, defended = (Image(kernel(name).vmlinux).text_bytes() for name in ("pibe", "defended"))
    assert defended < pibe < 1.3 * defended


@pytest.fixture
def bench(kernel, monkeypatch, capsys):
    def run(*arguments, cmdline=""):
        kernel("baseline"), kernel("defended")
        monkeypatch.setattr(comparison, "count", partial(count_briefly, cmdline=cmdline))
        capsys.readouterr()
        status = cli.main(["bench", "--no-build", "--kernel", "defended", *arguments])
        return status, *capsys.readouterr()

    return run


def test_json_is_all_that_goes_to_standard_output(bench):
    status, out, _ = bench("--json", "--sites", "3")
    report = json.loads(out)
    baseline, defended = report["summary"]["baseline"], report["summary"]["defended"]
    assert status == 0
    assert baseline["residual"] == baseline["held_out"]["residual"] == pytest.approx(1)
    assert (defended["bare"], defended["text"]) == (0, 1)
    assert defended["instructions"] > 1
    assert report["tests"]["defended"]["lmbench"]["null"]["thunks"] > 1
    assert len(report["sites"]["defended"]["lmbench"]) == 3


def test_the_chart_has_each_suite_of_each_kernel(bench, tmp_path):
    assert bench("--chart", str(tmp_path / "chart.svg"))[0] == 0
    texts = [
        t.text.strip() for t in ElementTree.parse(tmp_path / "chart.svg").iterfind(".//{*}text")
    ]
    assert {"baseline", "defended", "lmbench", "held-out"} <= set(texts)
    assert (texts.count("100.0%"), texts.count("1.00x")) == (2, 2)


def test_bare_branches_in_a_hardened_kernel_fail_the_command(bench):
    status, out, err = bench("--suite", "lmbench", "--sites", "3", cmdline="pibe=off")
    assert status == 1
    assert "fork/shell" in out
    assert "defended is hardened, yet it executed bare branches" in err


def system_calls(profile):
    """Count system calls by the edges into and out of their entries, to see inlined ones too."""
    calls = Counter()
    for line in profile.decode().splitlines():
        for name in set(re.findall(r"\b__(?:x64|do|se)_sys_(\w+)", line)):
            calls[name] += int(line.partition("\t")[0])
    return calls


def test_training_makes_no_held_out_call(kernel, workspace):
    kernel("pibe")
    trained = system_calls(workspace.profile.read_bytes())
    # What an operation calls grows with the iterations. What its setup calls does not.
    long, short = (
        system_calls(training.train(kernel("profile"), ["held-out"], divisor)) for divisor in (1, 4)
    )
    held_out = {name for name in long if long[name] > 2 * short[name]}
    assert {"getppid", "read", "execve"} <= trained.keys()
    assert {"epoll_wait", "futex", "flock", "mremap", "sendmmsg"} <= held_out
    assert len(held_out) >= 20
    assert held_out & trained.keys() == set()
