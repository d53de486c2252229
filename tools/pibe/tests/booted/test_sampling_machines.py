# SPDX-License-Identifier: GPL-2.0
"""Test sampling on Debian's kernels, on CPUs that get other thunks, and on a KVM host.

Three programs read windows of branches: "pibe import", the collector and the kernel's sampler.
All must find the same calls.
"""

import re
from functools import cache, partial

import numpy as np
import pytest

from pibe.collector.build import compile_collector
from pibe.image import patches
from pibe.image.binary import Binary
from pibe.lab import guest
from pibe.lab.workloads.lbr import perf_file, windows
from pibe.lab.workloads.workload import compile_c
from pibe.sampling import perf_data, perf_text
from pibe.sampling.sources import resolve_file, resolve_samples
from pibe.support.programs import require, run
from support import debian_kernels, described_cpu
from support.intel_cpus import ITS
from support.paths import DATA

pytestmark = pytest.mark.sampling

# Linux 5.10, 6.1 and the newest release.
SUITES = ["bullseye", "bookworm", "trixie-backports"]
QUICK_BOOT = "noapictimer cryptomgr.notests"
PERIODS = {"branches": 101}
READS = "sampled dd if=/dev/zero of=/dev/null bs=64 count=1000"
THROUGH_POINTERS = {
    ("fs/read_write.c:vfs_read", "drivers/char/mem.c:read_zero"),
    ("fs/read_write.c:vfs_write", "drivers/char/mem.c:write_null"),
}


@pytest.fixture(scope="module")
def debian(workspace):
    return cache(partial(debian_kernels.fetch, workspace=workspace))


@pytest.fixture(scope="module")
def collect():
    collector = compile_collector()

    def replay(kernel, records, *, setup="", files=None, **machine):
        script = f"{setup}\npibe-collect --replay /windows -o /out/samples"
        own = {"bin/pibe-collect": collector, "windows": windows.as_replay(records)}
        result = guest.boot(kernel.image, script, files=own | (files or {}), **machine)
        return result.check().files["samples"]

    return replay


def emulated(cpu):
    return lambda action: action(cpu=cpu, cmdline=f"nokaslr {QUICK_BOOT}")


def with_its(kernel, cmdline=""):
    """Return a machine on which Linux uses its indirect thunks for ITS.

    Linux uses them only on a CPU that needs no retpolines, which gdb has to imitate.
    """

    def on_machine(action):
        def boot(cpus, **machine):
            return action(**machine)

        return described_cpu.observe(boot, kernel.vmlinux, ITS, f"{QUICK_BOOT} {cmdline}").result

    return on_machine


def record_reads(kernel, machine):
    return machine(partial(windows.record, kernel, READS, PERIODS)).windows["branches"]


def from_text(kernel, lines):
    resolver, samples = perf_text.read(lines, "text", kernel.vmlinux, [])
    return resolver.profile(samples).counts


def from_samples(kernel, content):
    return resolve_samples(content.decode().splitlines(), "samples", kernel.vmlinux, []).counts


def indirect(counts):
    """Return the calls through pointers, all but a few of which must have a known callee."""
    found = {edge: count for edge, count in counts.items() if edge.kind == "indirect"}
    known = {edge: count for edge, count in found.items() if edge.callee != "[unknown]"}
    assert {(edge.caller, edge.callee) for edge in known} >= THROUGH_POINTERS
    # In perf's records, a window may end as it enters an ITS thunk that no other window shows.
    assert sum(known.values()) > 0.99 * sum(found.values())
    return known


@pytest.mark.parametrize("suite", SUITES)
def test_the_tables_of_a_debian_kernel(debian, suite):
    """A module has two relocations for each alternative, and one for each paravirt site."""
    kernel = debian(suite)
    for path in kernel.modules.glob("kvm*.ko"):
        module = Binary(path)
        relocated = [
            sum(field in module.section(table) for field in module.relocations)
            for table in (".altinstructions", ".parainstructions")
        ]
        rows = sum(map(len, patches.alternatives(module).values()))
        assert rows == relocated[0] // 2 + relocated[1] > 0
        assert patches.jump_labels(module)

    vmlinux = Binary(kernel.vmlinux)
    thunk = patches.alternatives(vmlinux)[vmlinux.address_of("__x86_indirect_thunk_rax")]
    # The retpoline, or the plain jump: jmp *%rax.
    assert b"\xff\xe0" in [vmlinux.read(new.start, len(new)) for _, new, _ in thunk]


@pytest.mark.parametrize("suite", SUITES)
def test_zen_3(debian, collect, suite):
    kernel, machine = debian(suite), emulated("EPYC-Milan")
    records = record_reads(kernel, machine)
    assert Binary(kernel.vmlinux).address_of("srso_alias_safe_ret") in records[:, :, 1]

    counts = from_text(kernel, windows.as_text(records))
    collected = from_samples(kernel, machine(partial(collect, kernel, records)))
    assert indirect(collected) == indirect(counts)
    paravirt = {edge.kind for edge in counts if edge.callee.endswith("native_set_pte")}
    assert paravirt == {"asm"}


def in_its_thunks(kernel, addresses):
    """Return which addresses lie in ITS thunks. With no module, nothing else is beyond vmlinux."""
    found = addresses >= np.uint64(Binary(kernel.vmlinux).text.stop)
    assert found.any()
    return found


def test_its_in_the_collector_and_in_perfs_records(debian, collect):
    kernel = debian("bookworm")
    machine = with_its(kernel)
    records = record_reads(kernel, machine)
    counts = indirect(from_text(kernel, windows.as_text(records)))
    assert indirect(from_samples(kernel, machine(partial(collect, kernel, records)))) == counts

    # With "-j any,k", perf discards the records that start in code that it does not know.
    lost = in_its_thunks(kernel, records[:, :, 0])
    filtered = [window[~gaps] for window, gaps in zip(records, lost, strict=True)]
    recovered = indirect(from_text(kernel, windows.as_text(filtered)))
    assert recovered.keys() <= counts.keys()
    assert sum(recovered.values()) > 0.95 * sum(counts.values())


def test_its_in_the_sampler(kernel):
    defended = kernel("defended")
    machine = with_its(defended, "pibe=off")
    records = record_reads(defended, machine)
    in_its_thunks(defended, records[:, :, 0])
    sampled = from_samples(defended, machine(partial(windows.replay, defended, records)))
    assert indirect(sampled) == indirect(from_text(defended, windows.as_text(records)))


def test_zen_3_in_the_sampler(kernel):
    defended, machine = kernel("defended"), emulated("EPYC-Milan")
    records = record_reads(defended, machine)
    sampled = from_samples(defended, machine(partial(windows.replay, defended, records)))
    assert indirect(sampled) == indirect(from_text(defended, windows.as_text(records)))


def test_a_host_that_runs_a_guest(debian, collect, tmp_path):
    """The guest loops at the address of the host's panic(), which must not be counted.

    KVM's modules are split from their debug information, as "make bindeb-pkg" splits them.
    """
    kernel, machine = debian("bookworm"), emulated("EPYC-Rome")
    vmlinux = Binary(kernel.vmlinux)
    panic = vmlinux.function_at(vmlinux.address_of("panic"))
    for half, option in (("installed", "--strip-debug"), ("debug", "--only-keep-debug")):
        (tmp_path / half).mkdir()
        for path in kernel.modules.iterdir():
            run([require("objcopy", "binutils"), option, path, tmp_path / half / path.name])
    files = {
        "modules": tmp_path / "installed",
        "bin/run_guest": compile_c("-static", DATA / "run_guest.c"),
    }
    # A module's address depends on whether the init code of the one before has been freed.
    setup = "for name in irqbypass kvm kvm-amd; do insmod /modules/$name.ko; sleep 2; done"
    script = f"{setup}\nsampled run_guest {panic.address:x}\ncat /proc/modules"
    recording = machine(partial(windows.record, kernel, script, PERIODS, files=files))

    # exclude_guest stops the counter, so no window ends in the guest.
    records = recording.windows["branches"]
    in_guest = (records - np.uint64(panic.address) < panic.size).any(axis=2)
    records, in_guest = records[~in_guest[:, 0]], in_guest[~in_guest[:, 0]]
    assert in_guest.sum() > 500

    texts = [perf_file.kernel_text(vmlinux)]
    for name, *_, address in (line.split()[:6] for line in recording.guest.output.splitlines()):
        module = Binary(kernel.modules / f"{name.replace('_', '-')}.ko")
        extent = range(int(address, 16), int(address, 16) + module.text.stop)
        texts.append(perf_file.Text(f"[{name}]", extent, module.build_id))
    perf_file.write(tmp_path / "perf.data", records, texts, "6.1")

    # The kernel patches static calls in place, so a window through a trampoline is made up.
    kvm = next(text.extent.start for text in texts if text.file == "[kvm]")
    trampoline = kvm + Binary(kernel.modules / "kvm.ko").address_of("__SCT__kvm_x86_vcpu_run")
    site, target = map(vmlinux.address_of, ("do_mount", "path_umount"))
    made_up = np.array([[trampoline, target], [site, trampoline]], np.uint64)
    setup += "".join(f"\ngrep {text.extent.start:#x} /proc/modules" for text in texts[1:])
    replay = partial(collect, kernel, [*records, made_up], setup=setup, files=files)
    collected = machine(replay).decode()
    assert "vmlinux:panic+" not in collected and "kvm_amd:svm_vcpu_run+" in collected
    assert re.search(r"branch\tvmlinux:do_mount\+\S+\tvmlinux:path_umount\+", collected)

    _, samples = perf_data.read(tmp_path / "perf.data", "perf.data", kernel.vmlinux, [tmp_path])
    assert not [pair for pair in samples.branches if 0 <= pair[0] - panic.address < panic.size]
    whole, split = (
        resolve_file(tmp_path / "perf.data", kernel.vmlinux, [directory]).counts
        for directory in (kernel.modules, tmp_path)
    )
    assert split == whole
    assert any(edge.caller == "arch/x86/kvm/svm/svm.c:svm_vcpu_run" for edge in split)
