# SPDX-License-Identifier: GPL-2.0
"""Test that a misleading profile cannot change what a kernel does.

A profile whose lines are only reordered must even give the same vmlinux.
"""

import hashlib
from collections import Counter

import pytest
from elftools.elf.elffile import ELFFile

from pibe.lab.building.distortions import mislead, reorder
from pibe.lab.workloads import workload
from pibe_kbuild.profile import MAX_COUNT, Edge, build_profile, format_profile, parse_profile
from support.counting import count_briefly
from support.guest_scripts import EVERY_SUITE
from support.kernel_files import read_plan
from support.selftests import as_text

# This script sends data through files, pipes and sockets, and records the errors of calls that
# fail.
BEHAVIOUR = f"""
{EVERY_SUITE}
exec >/out/behaviour 2>&1
set +e
cd /tmp
seq 50000 >numbers
dd if=numbers bs=97 status=none | gzip | gunzip | md5sum
nc -l -p 7000 -e md5sum &
until nc 127.0.0.1 7000 <numbers 2>/dev/null; do sleep 0.1; done
wait
mkdir -p tree/a/b && cp numbers tree/a && ln -s a/numbers tree/link && ln tree/a/numbers tree/hard
truncate -s 1000 tree/hard
find tree | sort | xargs stat -c '%n %F %a %h'
md5sum tree/link
for command in 'rmdir tree' 'mkdir tree' 'cat tree/a' 'cat absent' 'mv tree tree/a' ./numbers \\
        'ln tree/a x' 'dd if=numbers of=/dev/full status=none' 'nc 127.0.0.1 1' 'kill 99999'; do
    $command
    echo "$command: $?"
done
sh -c 'kill -SEGV $$'
echo $?
insmod /selftests/module/pibe_selftest.ko
echo 1000 >/sys/kernel/debug/pibe_selftest/run_pairs
cat /sys/kernel/debug/pibe_selftest/pairs
"""


@pytest.fixture
def sample():
    kinds = "direct", "indirect"
    edges = [(Edge(f"f{n}", f"g{n}", "1", kinds[n % 2]), n + 1) for n in range(200)]
    return format_profile(build_profile(edges, kernel="6.12", source="counters"))


def test_a_misleading_profile_is_valid_and_wrong(sample):
    true, wrong = (parse_profile(content, "").counts for content in (sample, mislead(sample)))
    assert mislead(sample) == mislead(reorder(sample))
    assert Counter(edge.callee for edge in wrong) == Counter(edge.callee for edge in true)
    assert {edge.kind for edge in wrong.keys() - true.keys()} == {"indirect"}
    assert sum(wrong.get(edge) == count for edge, count in true.items()) < 10
    assert sum(wrong.values()) > 2 * MAX_COUNT


def test_a_reordered_profile_says_the_same(sample):
    assert reorder(sample) != sample
    assert parse_profile(reorder(sample), "") == parse_profile(sample, "")


@pytest.mark.profiles
def test_a_misled_kernel_behaves_as_an_unoptimised_one(run):
    misled, defended = (
        as_text(run(name, BEHAVIOUR, files=workload.guest_programs(), cpus=2).files)
        for name in ("misled", "defended")
    )
    numbers = "".join(f"{n + 1}\n" for n in range(50000)).encode()
    assert defended["behaviour"].count(hashlib.md5(numbers).hexdigest()) == 2
    assert defended["behaviour"].endswith("\n1000\n")
    assert misled == defended


@pytest.mark.profiles
def test_the_misled_kernel_did_follow_its_profile(kernel):
    plan = read_plan(kernel("misled").plan)
    assert plan["weight-matched"] > MAX_COUNT
    assert plan["inlined"] > 100

    def thunks(name):
        tests = count_briefly(kernel(name), ["lmbench"], divisor=200)["lmbench"]
        return sum(counts.thunks.total() for counts in tests.values())

    assert thunks("misled") > 2 * thunks("pibe")


def without_the_profiles_hash(kernel):
    """Return a hash of vmlinux without the profile's hash and the build ID that depends on it."""
    image = kernel.vmlinux.read_bytes()
    with kernel.vmlinux.open("rb") as file:
        notes = ELFFile(file).get_section_by_name(".notes").iter_notes()
        build_id = next(note["n_descdata"] for note in notes if note["n_name"] == "GNU")
    digest = hashlib.sha256(kernel.profile.read_bytes()).hexdigest().encode()
    assert image.count(digest) == image.count(build_id) == 1
    return hashlib.sha256(image.replace(digest, b"").replace(build_id, b"")).hexdigest()


@pytest.mark.profiles
def test_the_same_inputs_give_the_same_vmlinux(kernel):
    pibe, reordered, misled = map(kernel, ("pibe", "reordered", "misled"))
    assert reordered.profile.read_bytes() == reorder(pibe.profile.read_bytes())
    assert reordered.read_record().link_seconds, "it was not linked again"
    assert without_the_profiles_hash(reordered) == without_the_profiles_hash(pibe)
    assert without_the_profiles_hash(misled) != without_the_profiles_hash(pibe)
