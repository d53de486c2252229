# SPDX-License-Identifier: GPL-2.0
"""Test the reading of files that the real perf wrote, and the events that PIBE asks for.

The guest has no PMU, so perf samples by its timer. The requests for branch records, both perf's
and the collector's, are compared with what the drivers in arch/x86/events demand.
"""

import re
from pathlib import Path

import pytest

from pibe import collector
from pibe.image.binary import Binary
from pibe.lab import guest_programs
from pibe.lab.workloads.workload import compile_c
from pibe.sampling import brstack, perf_build_ids
from pibe.sampling.options import PERF_RECORD
from pibe.sampling.perf_text import KERNEL_FILE
from pibe.support.programs import require, run
from support.paths import DATA, REPOSITORY

COLLECTOR = Path(collector.__file__).parent
TYPE_HARDWARE, TYPE_RAW, TYPE_OF_ATOM = "0", "4", "10"
ALL_BRANCHES = "0x4"

RECORDINGS = """
    insmod /modules/pibe_selftest.ko
    work="dd if=/dev/zero of=/dev/null bs=1M count=200 status=none"
    record() { perf record -q -a -N --no-bpf-event -F 500 -e cpu-clock "$@" $work; }
    record -o /out/kallsyms --buildid-all
    record -o /out/named --vmlinux /any.name
    record -o /out/in-mappings --buildid-mmap
    record -o - | perf inject -b -k /any.name >/out/piped
"""
REQUESTS = f"""
    request() {{ name=$1; shift; "$@" -vv -o /tmp/none true >/out/$name 2>&1 || true; }}
    pretend() {{ echo "$2" >/tmp/$3; mount --bind /tmp/$3 $1; }}
    pmu() {{
        mkdir -p $pmus/$1/format $pmus/$1/caps
        echo $2 >$pmus/$1/type; echo $3 >$pmus/$1/cpus; echo $4 >$pmus/$1/caps/pmu_name
    }}
    pmus=/sys/bus/event_source/devices
    its=/sys/devices/system/cpu/vulnerabilities/indirect_target_selection

    request AMD {PERF_RECORD["AMD"]}
    request Intel {PERF_RECORD["Intel"]}
    branch_event >/out/zen-3
    pretend /proc/cpuinfo "AuthenticAMD perfctr_core amd_lbr_v2 mwaitx" zen-4
    branch_event >/out/zen-4
    umount /proc/cpuinfo

    mount -t tmpfs none $pmus
    pmu cpu_core {TYPE_RAW} 0 alderlake_hybrid
    pmu cpu_atom {TYPE_OF_ATOM} 1 alderlake_hybrid
    request perf-hybrid {PERF_RECORD["Intel"]} -C 1
    pretend /proc/cpuinfo GenuineIntel intel
    branch_event >/out/hybrid

    pmu cpu {TYPE_RAW} 0-1 icelake
    branch_event >/out/ice-lake
    pretend $its "Mitigation: Aligned branch/return thunks" its
    branch_event >/out/its
"""


@pytest.fixture(scope="module")
def written(boot, kernel, tmp_path_factory):
    directory = tmp_path_factory.mktemp("perf")
    objcopy = require("llvm-objcopy", "llvm-22")
    run([objcopy, "--strip-debug", kernel("defended").vmlinux, directory / "vmlinux"])
    sources = [DATA / "branch_event.c", COLLECTOR / "branch_event.c"]
    files = guest_programs.program("perf", "linux-perf") | {
        "any.name": directory / "vmlinux",
        "bin/branch_event": compile_c("-static", f"-I{COLLECTOR}", *sources),
    }
    machine = {"cpus": 2, "memory": 1024, "cmdline": "noapictimer"}
    result = boot("defended", RECORDINGS + REQUESTS, files=files, **machine).check()
    for name, content in result.files.items():
        (directory / name).write_bytes(content)
    return directory


def perf(*arguments):
    return run([require("perf", "linux-perf"), *arguments])


def test_build_ids_of_the_kernel_and_of_no_program(written, kernel):
    defended = kernel("defended")
    assert "/bin/perf" in perf("buildid-list", "-i", written / "kallsyms")
    assert perf_build_ids.read(written / "kallsyms", "kallsyms") == {
        KERNEL_FILE: Binary(defended.vmlinux).build_id,
        "pibe_selftest": Binary(defended.modules / "pibe_selftest.ko").build_id,
    }


def test_a_build_id_under_the_name_of_a_file(written, kernel):
    build_id = Binary(kernel("defended").vmlinux).build_id
    assert f"{build_id} /any.name\n" in perf("buildid-list", "-i", written / "named")
    assert perf_build_ids.read(written / "named", "named")[KERNEL_FILE] == build_id


def test_build_ids_among_piped_samples(written, kernel):
    ids = perf_build_ids.read(written / "piped", "piped")
    assert ids[KERNEL_FILE] == Binary(kernel("defended").vmlinux).build_id


def test_a_build_id_in_the_kernels_mapping(written, kernel):
    text = perf("script", "-F", "ip", "--show-mmap-events", "-i", written / "in-mappings")
    ids = {mapping.file: mapping.build_id for mapping in brstack.parse(text.splitlines(), "text")}
    assert ids[f"{KERNEL_FILE}_text"] == Binary(kernel("defended").vmlinux).build_id


def first_request(path):
    fields = re.search(r"^perf_event_attr:\n((?:  .*\n)+)", path.read_text(), re.MULTILINE)[1]
    return dict(line.strip().rsplit(None, 1) for line in fields.splitlines())


@pytest.mark.parametrize("vendor", PERF_RECORD)
def test_the_suggested_line_keeps_thunks_and_leaves_out_guests(written, vendor):
    request = first_request(written / vendor)
    # With a narrower filter, perf would discard the records of the thunks for ITS.
    assert request["branch_sample_type"] == "USER|KERNEL|ANY" and "exclude_guest" in request
    assert PERF_RECORD[vendor] in (REPOSITORY / "Documentation/pibe/sampling.rst").read_text()


def test_the_line_for_amd_suits_zen_3_and_shares_no_filter(written):
    request = first_request(written / "AMD")
    assert (request["type"], request["config"]) == (TYPE_RAW, "0xc4") and "freq" not in request
    assert "exclusive" in request


def test_the_line_for_intel_reaches_atom_cores(written):
    """The event's upper half names the PMU, and its lower half the generic branch event."""
    request = first_request(written / "perf-hybrid")
    assert int(request["config"], 16) == int(TYPE_OF_ATOM) << 32 | int(ALL_BRANCHES, 16)


@pytest.mark.parametrize(
    ("machine", "event", "branches", "flags"),
    [
        ("zen-3", (TYPE_RAW, "0xc4"), "KERNEL|ANY", {"exclude_user"}),
        ("zen-4", (TYPE_RAW, "0xc4"), "KERNEL|ANY", {"exclude_user", "exclusive"}),
        ("hybrid", (TYPE_HARDWARE, ALL_BRANCHES), "KERNEL|ANY", {"exclude_user"}),
        ("ice-lake", (TYPE_RAW, "0x20c4"), "KERNEL|ANY", {"exclude_user"}),
        ("its", (TYPE_RAW, "0x20c4"), "USER|KERNEL|ANY", set()),
    ],
)
def test_the_collectors_event(written, machine, event, branches, flags):
    request = first_request(written / machine)
    assert (request.pop("type"), request.pop("config")) == event
    assert request.pop("branch_sample_type") == branches
    assert request.keys() == {"exclude_guest", *flags}
