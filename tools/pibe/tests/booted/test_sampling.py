# SPDX-License-Identifier: GPL-2.0
"""Test that sampling gives nearly the same profile as the counters do.

The samples are windows of consecutive branches, cut from the execution of real guests.
"""

import re
from functools import cache, partial
from pathlib import Path

import pytest

from pibe.cli import main
from pibe.image.binary import Binary
from pibe.lab.bench.counting import count
from pibe.lab.bench.figures import compare
from pibe.lab.bench.lbr import accuracy
from pibe.lab.workloads import training as counted_training
from pibe.lab.workloads import workload
from pibe.lab.workloads.lbr import perf_file, training, windows
from pibe_kbuild.profile import overlap, parse_profile

DIVISOR = 8
PERIOD = 251
# Calibrating the APIC timer takes the emulator longer than the workload does.
QUICK_BOOT = "noapictimer"


@pytest.fixture
def pibe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        assert main([*map(str, arguments), "-o", "out"]) == 0
        return parse_profile(Path("out").read_bytes(), "out").counts

    return run


def text_file(records):
    Path("text").write_text("".join(windows.as_text(records)))
    return "text"


@pytest.fixture(scope="module")
def exact(kernel):
    with pytest.MonkeyPatch.context() as patch:
        # Boot as the sampled guest does, because the timer's interrupts are part of the profile.
        patch.setattr(workload, "run_workload", partial(workload.run_workload, cmdline=QUICK_BOOT))
        content = counted_training.train(kernel("profile"), divisor=DIVISOR)
    return parse_profile(content, "exact").counts


@pytest.fixture(scope="module")
def recorded(kernel):
    @cache
    def record(name):
        periods = {"branches": PERIOD}
        return training.record(kernel(name), periods, divisor=DIVISOR, cmdline=QUICK_BOOT)

    return lambda name: record(name)["branches"]


@pytest.mark.parametrize("depth", [16, pytest.param(32, marks=pytest.mark.sampling)])
@pytest.mark.parametrize("name", ["defended", "pibe"])
def test_windows_share_their_weight_with_the_counters(kernel, recorded, exact, pibe, name, depth):
    sampled = pibe(
        "import", text_file(recorded(name)[:, :depth]), "--vmlinux", kernel(name).vmlinux
    )
    shares = accuracy.compare(sampled, exact, kernel("profile"))
    print(shares)
    assert shares.countable >= 0.9
    # The call must be found although write_null() has no code of its own once it is inlined.
    assert any(edge.callee.endswith(":write_null") for edge in sampled)


@pytest.mark.parametrize("name", [pytest.param("defended", marks=pytest.mark.sampling), "pibe"])
def test_text_perf_data_and_the_sampler_give_one_profile(kernel, recorded, pibe, name):
    records, vmlinux = recorded(name)[::10], kernel(name).vmlinux
    from_text = pibe("import", text_file(records), "--vmlinux", vmlinux)
    assert len(from_text) > 1000

    perf_file.write(Path("perf.data"), records, [perf_file.kernel_text(Binary(vmlinux))], "6.12")
    assert pibe("import", "perf.data", "--vmlinux", vmlinux) == from_text

    Path("debug/pibe").mkdir(parents=True)
    Path("debug/pibe/samples").write_bytes(windows.replay(kernel(name), records))
    assert pibe("export", "--debugfs", "debug", "--vmlinux", vmlinux) == from_text


@pytest.mark.parametrize("name", ["baseline", "pibe"])
def test_the_windows_of_defended_fit_no_other_kernel(kernel, recorded, pibe, capsys, name):
    arguments = [text_file(recorded("defended")[::100]), "--vmlinux", str(kernel(name).vmlinux)]
    assert main(["import", *arguments, "-o", "out"]) == 1
    assert "give --vmlinux the kernel that was sampled" in capsys.readouterr().err


LOAD = "insmod /modules/pibe_selftest.ko; cd /sys/kernel/debug/pibe_selftest"
CALLS = "echo 4000 >run_pairs; echo 1000 >run_static"


def in_module(counts):
    return {edge: n for edge, n in counts.items() if edge.caller.startswith("pibe_selftest.c:")}


@pytest.fixture(scope="module")
def exact_in_module(boot):
    script = f"{LOAD}; echo 1 >../pibe/reset; echo 1 >../pibe/enable; {CALLS}; cat ../pibe/edges"
    counts = parse_profile(boot("profile", script).check().output.encode(), "exact").counts
    return {edge: n for edge, n in in_module(counts).items() if n >= 1000}


@pytest.mark.parametrize(
    ("cpu", "cmdline"),
    [
        ("max", ""),
        *(
            pytest.param(*machine, marks=pytest.mark.sampling)
            for machine in [
                ("EPYC-Rome", ""),
                ("EPYC-Milan", ""),
                ("Skylake-Client", ""),
                ("Skylake-Client", "spectre_v2=retpoline retbleed=stuff"),
                ("Skylake-Client", "mitigations=off"),
            ]
        ),
    ],
)
def test_a_module_under_kaslr(kernel, exact_in_module, pibe, cpu, cmdline):
    defended = kernel("defended")
    script = f"{LOAD}; sampled sh -c '{CALLS}'; cat /proc/modules; grep ' _text$' /proc/kallsyms"
    recording = windows.record(
        defended, script, {"branches": 37}, cpu=cpu, cmdline=f"{QUICK_BOOT} {cmdline}"
    )
    records = recording.windows["branches"]
    module, text = (int(a, 16) for a in re.findall("ffff[0-9a-f]{12}", recording.guest.output))
    vmlinux, file = Binary(defended.vmlinux), Binary(defended.modules / "pibe_selftest.ko")
    assert text != vmlinux.text.start
    texts = [
        perf_file.kernel_text(vmlinux, text - vmlinux.text.start),
        perf_file.Text("[pibe_selftest]", range(module, module + file.text.stop), file.build_id),
    ]
    perf_file.write(Path("perf.data"), records, texts, "6.12")

    options = ["--vmlinux", defended.vmlinux, "--modules", defended.modules]
    sampled = pibe("import", "perf.data", *options)
    assert {edge.kind for edge in exact_in_module} == {"direct", "indirect", "static"}
    assert exact_in_module.keys() <= sampled.keys()
    assert overlap(in_module(sampled), exact_in_module) >= 0.9
    assert pibe("import", text_file(records), *options) == sampled


@pytest.mark.sampling
def test_the_kernel_built_from_windows_leaves_few_thunks(kernel):
    sampled, baseline = (count(kernel(n), ["lmbench"])["lmbench"] for n in ("sampled", "baseline"))
    residual = compare(sampled, baseline).residual
    print(f"residual {residual:.2%}")
    assert residual <= 0.06
