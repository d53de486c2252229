# SPDX-License-Identifier: GPL-2.0
"""Test the collector, the program that gathers samples from a running kernel.

It is built on this machine, but runs only in guests.
"""

import os
import re
import struct
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from pibe.cli import main
from pibe.collector import build
from pibe.lab.bench.counting import count
from pibe.lab.bench.figures import compare
from pibe.sampling.sources import resolve_samples
from pibe.support.errors import PibeError
from support.kernel_files import address_of, build_id
from support.samples import (
    ATTEMPT,
    LINE,
    READS,
    assert_reads_of_zero,
    assert_well_formed,
    header,
    window,
)

# Calibrating the APIC timer takes the emulator longer than these tests do.
QUICK_BOOT = "noapictimer"


@pytest.fixture(scope="module")
def collector(tmp_path_factory):
    directory = tmp_path_factory.mktemp("collector")
    assert main(["collector", "-o", str(directory)]) == 0
    return directory / build.NAME


@pytest.fixture(scope="module")
def collect(boot, collector):
    def run(name, script, files=None, **options):
        files = {f"bin/{build.NAME}": collector, **(files or {})}
        result = boot(name, f"{ATTEMPT}\ncd /out\n{script}", files=files, timeout=900, **options)
        return {name: content.decode() for name, content in result.check().files.items()}

    return run


def test_program_is_static(collector):
    with collector.open("rb") as file:
        assert not any(ELFFile(file).iter_segments("PT_INTERP"))
    assert os.access(collector, os.X_OK)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(build, "cache_directory", lambda: tmp_path / "cache")
    return tmp_path / "cache"


def test_program_is_built_once(cache, monkeypatch):
    builds = [b"second", b"first"]
    monkeypatch.setattr(build, "compile_collector", builds.pop)
    assert build.find_collector() == build.find_collector()
    assert build.find_collector().read_bytes() == b"first"
    monkeypatch.setattr(build, "fingerprint", lambda: "newer")
    assert build.find_collector().read_bytes() == b"second"


def test_program_in_path_comes_first(cache):
    (cache.parent / build.NAME).touch(0o755)
    assert build.find_collector() == cache.parent / build.NAME
    assert not cache.exists()


def test_cache_that_others_can_write_is_refused(cache):
    cache.mkdir()
    cache.chmod(0o777)
    with pytest.raises(PibeError, match="other users can write"):
        build.find_collector()


def test_root_ignores_the_callers_cache(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "/home/user/cache")
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    assert build.cache_directory() == Path("/home/user/cache/pibe")
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    assert build.cache_directory() == Path("/var/cache/pibe")


def test_missing_tool_is_named(cache):
    with pytest.raises(PibeError, match=r"needs pkg-config; install .* 'pibe collector'"):
        build.find_collector()


@pytest.fixture(scope="module")
def without_bpf(collect):
    script = f"""
        attempt said pibe-collect -o samples -- sh -c '{READS}; exit 7'
        attempt no-records pibe-collect -s bpf -o refused -- touch ran
        attempt no-directory pibe-collect -o absent/refused -- touch ran
        attempt no-command pibe-collect -o refused -- absent
        attempt no-number pibe-collect -F 1k -o refused -- touch ran
        echo 2 >/proc/sys/kernel/kptr_restrict
        attempt no-addresses pibe-collect -o refused -- touch ran
    """
    return collect("baseline", script)


def test_timer_without_bpf(without_bpf, kernel):
    assert re.search("source timer .*CONFIG_BPF_SYSCALL.*no branch records", without_bpf["said"])
    assert without_bpf["said"].endswith("status 7\n")
    assert_well_formed(without_bpf["samples"], kernel("baseline"))
    assert re.search(r"vmlinux:vfs_read\+.*\tvmlinux:ksys_read\+", without_bpf["samples"])


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        ("no-records", "no branch records, or the hypervisor hides them; try --source timer"),
        ("no-directory", "cannot write absent/refused"),
        ("no-command", "cannot run absent"),
        ("no-number", "--frequency must be from 1 to 100000"),
        ("no-addresses", "kptr_restrict"),
    ],
)
def test_refusal(without_bpf, attempt, message):
    assert message in without_bpf[attempt] and "status" in without_bpf[attempt]
    assert not [name for name in without_bpf if name.startswith(("refused", "ran"))]


@pytest.mark.sampling
@pytest.mark.parametrize("name", ["tracing-baseline", "tracing"])
def test_timer_through_bpf(collect, kernel, name):
    script = f"""
        test ! -e /sys/kernel/btf/vmlinux
        attempt said pibe-collect -F 1000 -o samples -- sh -c '{READS}'
        attempt full pibe-collect -F 1000 --slots 64 -o few -- sh -c 'find /sys >/dev/null; {READS}'
    """
    out = collect(name, script)
    assert out["said"].startswith("source timer (1000 stacks a second on each CPU);")
    assert header(out["samples"], "dropped") == "0"
    assert_reads_of_zero(out["samples"], kernel(name))

    assert len([line for line in out["few"].splitlines() if LINE.fullmatch(line)]) == 64
    assert f"{header(out['few'], 'dropped')} events were dropped; raise --slots" in out["full"]


@pytest.mark.sampling
def test_cpus_and_modules_that_come_and_go(collect, kernel):
    def read_on_second_cpu(device, blocks):
        return f"sleep 4; taskset 2 dd if=/dev/{device} of=/dev/null bs=64k count={blocks}"

    workload = f"""
        echo 1 >$online
        {read_on_second_cpu("zero", 1000)}
        echo 300000 >$pairs
        rmmod pibe_selftest
        echo 0 >$online
        echo 1 >$online
        {read_on_second_cpu("urandom", 200)}
    """
    script = """
        export online=/sys/devices/system/cpu/cpu1/online
        insmod /modules/pibe_selftest.ko
        export pairs=/sys/kernel/debug/pibe_selftest/run_pairs
        pibe-collect -F 1000 -o module -- sh -c 'echo 300000 >$pairs'
        echo 0 >$online
        pibe-collect -F 500 -o samples -- sh -e /workload
    """
    out = collect("tracing", script, {"workload": workload.encode()}, cpus=2)
    assert "vmlinux:rep_stos_alternative+" in out["samples"]
    assert "vmlinux:chacha_permute+" in out["samples"]
    assert "\tleaf\t[unknown]" in out["samples"] and "pibe_selftest" not in out["samples"]

    built = kernel("tracing")
    module = built.modules / "pibe_selftest.ko"
    assert header(out["module"], "object pibe_selftest") == build_id(module)
    profile = resolve_samples(out["module"].splitlines(), "module", built.vmlinux, [built.modules])
    assert any(edge.caller.startswith("pibe_selftest.c:") for edge in profile.counts)


@pytest.mark.sampling
def test_windows_through_bpf(collect, kernel):
    """A replay also has the BPF verifier check the program that reads real records."""
    caller, callee, thunk, entry = (
        address_of(kernel("tracing-baseline"), name)
        for name in ("ksys_read", "vfs_read", "__x86_return_thunk", "asm_exc_page_fault")
    )
    call_and_return = window(
        (caller + 0x10, callee), (callee + 0x20, thunk), (thunk + 1, caller + 0x15)
    )
    with_gaps = window(
        (0x401000, entry),
        (entry + 4, caller),
        (caller + 8, entry),
        (caller + 0x30, caller + 0x40),
        (callee + 0x30, callee + 0x40),
    )
    deepest = window(*32 * [(caller + 0x50, caller + 0x48)])
    files = {
        "windows": 100 * call_and_return + 7 * with_gaps + struct.pack("<Q", 0) + deepest,
        "cut-off": call_and_return[:-1],
    }
    script = """
        pibe-collect --replay /windows -o samples
        attempt cut-off pibe-collect --replay /cut-off -o refused
    """
    out = collect("tracing-baseline", script, files, cmdline=f"nokaslr {QUICK_BOOT}")
    assert "a window is cut off" in out["cut-off"] and "refused" not in out
    assert (header(out["samples"], "source"), header(out["samples"], "windows")) == ("bpf", "109")
    lines = re.sub(r"/0x\w+|vmlinux:|#.*\n", "", out["samples"]).splitlines()
    assert set(lines) == {
        "100\tbranch\tksys_read+0x10\tvfs_read+0x0",
        "100\tbranch\tvfs_read+0x20\tksys_read+0x15",
        "100\trange\tvfs_read+0x0\tvfs_read+0x20",
        "32\tbranch\tksys_read+0x50\tksys_read+0x48",
        "31\trange\tksys_read+0x48\tksys_read+0x50",
        "7\tbranch\tksys_read+0x30\tksys_read+0x40",
        "7\tbranch\tvfs_read+0x30\tvfs_read+0x40",
    }


@pytest.mark.sampling
def test_residual_of_a_kernel_built_from_timer_samples(kernel):
    timed, baseline = (
        count(kernel(name), ["lmbench"])["lmbench"] for name in ("timed", "baseline")
    )
    assert compare(timed, baseline).residual <= 0.15
