# SPDX-License-Identifier: GPL-2.0
"""Test that the laboratory keeps its results, and resumes timed rounds after an interruption."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from pibe.lab import result_cache
from pibe.lab.bench import counting
from pibe.lab.bench.rounds import time_in_turn
from pibe.lab.kernels.workspace import Kernel
from pibe.lab.result_cache import ResultCache
from pibe.lab.workloads import workload
from pibe.support.progress import Steps


@pytest.fixture
def cache(tmp_path):
    return ResultCache(tmp_path / "results")


def test_a_file_counts_by_its_content(cache, tmp_path):
    runs = itertools.count()
    first, second = tmp_path / "first", tmp_path / "second"
    first.write_text("a")
    second.write_text("a")
    assert [cache.get([path, 1], runs.__next__) for path in (first, second)] == [0, 0]
    first.write_text("b")
    assert [cache.get(key, runs.__next__) for key in ([first, 1], [second, 2])] == [1, 2]


def test_a_kept_result_equals_a_new_one(cache):
    assert cache.get("key", lambda: {1: (2,)}) == cache.get("key", pytest.fail) == {"1": [2]}


def test_neither_a_failure_nor_a_damaged_file_is_a_result(cache):
    with pytest.raises(ZeroDivisionError):
        cache.get("key", lambda: 1 / 0)
    assert cache.get("key", lambda: [1]) == [1]
    [kept] = cache.directory.glob("*.json")
    kept.write_bytes(b"[\xff")
    assert cache.get("key", lambda: [2]) == [2]


def test_callers_with_one_key_share_one_run(cache):
    runs, together = itertools.count(), threading.Barrier(4)

    def call(_):
        together.wait()
        return cache.get("key", runs.__next__)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(call, range(4))) == [0] * 4


def time_three(cache, booted, interrupt_at=None):
    def boot(name):
        if len(booted) == interrupt_at:
            raise KeyboardInterrupt
        booted.append(name)
        return {name: len(booted)}

    with Steps() as steps, cache.until_finished("kernels") as finished:
        return time_in_turn({name: name for name in "abc"}, boot, 10, steps, finished)


def test_each_round_times_every_subject_once_in_an_order_of_its_own(cache):
    booted = []
    timings = time_three(cache, booted)
    assert [list(one) for one in timings["b"]] == [["b"]] * 10
    orders = ["".join(booted[start : start + 3]) for start in range(0, 30, 3)]
    assert all(sorted(order) == list("abc") for order in orders)
    assert len(set(orders)) > 3


@pytest.mark.parametrize(("rebooted", "boots"), [(False, 24), (True, 30)])
def test_timing_resumes_at_the_interrupted_round(cache, tmp_path, monkeypatch, rebooted, boots):
    with pytest.raises(KeyboardInterrupt):
        time_three(cache, [], interrupt_at=8)
    if rebooted:
        (tmp_path / "boot_id").write_text("another")
        monkeypatch.setattr(result_cache, "_BOOT_ID", tmp_path / "boot_id")
    resumed, again = [], []
    time_three(cache, resumed)
    time_three(cache, again)
    assert (len(resumed), len(again)) == (boots, 30)


def test_a_run_is_counted_again_only_if_something_that_decides_it_changes(
    cache, tmp_path, monkeypatch
):
    kernel, counts, boots = Kernel(tmp_path), tmp_path / "counts", []
    kernel.config.write_text("")
    kernel.image.write_text("first")
    counts.write_text('{"instructions": 9, "branches": 1, "unfenced": 0, "sites": [[7,1,0,0,0]]}')

    def run_workload(*_, **__):
        boots.append(1)
        return SimpleNamespace(output="suite test 5", files={})

    monkeypatch.setattr(counting, "counter", lambda *_, **__: nullcontext(("plugin", counts)))
    monkeypatch.setattr(workload, "run_workload", run_workload)

    def count(script="script", program=b"program", **options):
        return counting.count_script(kernel, script, {"bin/a": program}, cache=cache, **options)

    assert count()["suite"]["test"].thunks == {7: 1}
    assert count()["suite"]["test"].thunks == {7: 1}
    assert len(boots) == 1
    changes = {"script": "x", "program": b"x", "cpu": "x", "cmdline": "x", "prepare": "x"}
    for name, value in changes.items():
        count(**{name: value})
    kernel.image.write_text("second")
    count()
    assert len(boots) == 2 + len(changes)
