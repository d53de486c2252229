# SPDX-License-Identifier: GPL-2.0
"""Test "pibe bench --running" and "pibe bench --kvm", which measure time instead of counting."""

import json
import random
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pibe import cli
from pibe.lab import guest
from pibe.lab.bench.intervals import unpaired_overhead
from pibe.lab.bench.timed import kvm, running, stopwatch
from pibe.lab.kernels.workspace import Workspace
from pibe.support.errors import PibeError
from pibe.support.host_cpu import describe_cpu


def test_welchs_interval_covers_the_truth_95_times_in_100():
    generator = random.Random(0)

    def trial():
        ours = [1.3 * generator.lognormvariate(0, 0.1) for _ in range(5)]
        interval = unpaired_overhead(ours, [generator.lognormvariate(0, 0.02) for _ in range(20)])
        return interval.low <= 0.3 <= interval.high

    assert sum(trial() for _ in range(1500)) / 1500 == pytest.approx(0.95, abs=0.015)


@pytest.fixture
def bench(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("PIBE_BUILD", str(tmp_path))

    def run(arguments):
        return cli.main(["bench", "--rounds", "2", *arguments.split()]), *capsys.readouterr()

    return run


def test_this_machine_is_timed(bench):
    status, out, _ = bench("--running --json")
    tests = json.loads(out)["tests"]["running"]
    assert (status, len(tests)) == (0, 20)
    assert 0 < tests["null"]["nanoseconds"]["mean"] < tests["fork/shell"]["nanoseconds"]["mean"]


def test_a_saved_boot_is_the_baseline_of_another(bench, monkeypatch):
    monkeypatch.setattr(running, "_time_once", lambda _: stopwatch.parse("null 100\nread 400"))
    saved = bench("--running --json")[1]
    Path("saved.json").write_bytes(b"\xef\xbb\xbf" + saved.replace("\n", "\r\n").encode())
    monkeypatch.setattr(running, "_time_once", lambda _: stopwatch.parse("read 400\nnull 400"))
    status, out, err = bench("--running --against saved.json --chart chart.svg")
    assert status == 0
    assert "another CPU" not in err
    assert "geometric mean +100.0% (+100.0% to +100.0%)" in " ".join(out.split())
    assert "+300.0%" in [
        t.text.strip() for t in ElementTree.parse("chart.svg").iterfind(".//{*}text")
    ]


def saved_with(times, cpu="another"):
    return json.dumps({"cpu": cpu, "samples": {"running": {stopwatch.MEAN: times}}})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "cannot read saved.json"),
        ('{"cpu":\n', "saved.json:2: not JSON"),
        ('{"summary": {}}', "is not a result of --running"),
        (saved_with([1]), "two or more times"),
        (saved_with([1, 0]), "above zero"),
        (saved_with([1, 2]), "another CPU"),
        (saved_with([1, 2], describe_cpu()), "has other tests"),
    ],
)
def test_what_cannot_be_compared(bench, monkeypatch, content, cause):
    monkeypatch.setattr(running, "_time_once", lambda _: stopwatch.parse("null 100"))
    if content:
        Path("saved.json").write_text(content)
    status, out, err = bench("--running --against saved.json")
    assert (status, out) == (1, "")
    assert cause in err


JSON = st.recursive(
    st.none() | st.floats() | st.integers() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["running", stopwatch.MEAN]), inner)
    ),
)


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(samples=JSON | st.builds(lambda times: {"running": {stopwatch.MEAN: times}}, JSON))
def test_any_saved_file_gives_times_or_an_error(tmp_path_factory, samples):
    path = tmp_path_factory.getbasetemp() / "any.json"
    path.write_text(json.dumps({"cpu": describe_cpu(), "samples": samples}))
    try:
        times = running.read_saved(path)[stopwatch.MEAN]
    except PibeError as error:
        assert str(path) in str(error)
    else:
        assert unpaired_overhead(times, times).mean == 0


@pytest.mark.parametrize(
    ("flags", "device", "cause"),
    [("fpu hypervisor", True, "no hardware virtualisation"), ("fpu svm", False, "is missing")],
)
def test_without_kvm_no_guest_is_timed(bench, monkeypatch, tmp_path, flags, device, cause):
    monkeypatch.setattr(kvm, "cpu_fields", lambda: {"flags": flags})
    monkeypatch.setattr(kvm, "_DEVICE", tmp_path if device else tmp_path / "kvm")
    monkeypatch.setattr(guest, "boot", pytest.fail)
    status, out, err = bench("--kvm")
    assert (status, out) == (1, "")
    assert cause in err


def test_guests_are_compared_with_their_own_baseline(bench, monkeypatch, tmp_path):
    configs = {"defconfig-baseline": "MITIGATION_RETPOLINE", "defconfig-pibe": "PIBE_HARDEN"}
    for name, option in configs.items():
        kernel = Workspace(tmp_path).kernel(name)
        kernel.directory.mkdir(parents=True)
        for path in (kernel.image, kernel.vmlinux, kernel.config):
            path.write_text(f"CONFIG_{option}=y\n")

    def boot(image, script, *, cmdline, cpu, kvm, files):
        assert (cpu, kvm) == ("host", True)
        output = "null 100" if "spectre_v2=off" in cmdline else "null 110"
        return SimpleNamespace(check=lambda: SimpleNamespace(output=output))

    monkeypatch.setattr(kvm, "why_no_kvm", lambda: None)
    monkeypatch.setattr(guest, "boot", boot)
    summary = json.loads(bench("--kvm --no-build --kernel defconfig-pibe --json")[1])["summary"]
    assert summary["defconfig-baseline"]["overhead"] is None
    assert summary["defconfig-pibe"]["overhead"]["mean"] == pytest.approx(0.1)


def test_the_stopwatch_refuses_an_emulated_guest(kernel, monkeypatch):
    boot = guest.boot
    monkeypatch.setattr(kvm, "_SETTLING_SECONDS", 0)
    monkeypatch.setattr(
        guest, "boot", lambda *arguments, cpu, kvm, **options: boot(*arguments, **options)
    )
    with pytest.raises(guest.GuestError, match="this CPU is emulated"):
        kvm.time_in_guest(kernel("baseline"))
