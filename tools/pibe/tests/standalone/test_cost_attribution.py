# SPDX-License-Identifier: GPL-2.0
"""Test "pibe cost --attribute", which shares out the measured cost among the mitigations."""

import json
import math
from types import SimpleNamespace

import pytest

from pibe.cost.attribution import ALL, Added, attribute
from pibe.cost.mitigations import Mitigations
from pibe.lab import guest
from pibe.lab.bench.timed import kvm, stopwatch
from pibe.lab.cost import guests
from pibe.lab.result_cache import ResultCache
from pibe.support.progress import Steps
from support import fake_zen3

cost = fake_zen3.cost

ON = {
    "indirect_target_selection": "Mitigation: Aligned branch/return thunks",
    "itlb_multihit": "KVM: Mitigation: VMX unsupported",
    "l1tf": "Mitigation: PTE Inversion",
    "mds": "Mitigation: Clear CPU buffers",
    "meltdown": "Mitigation: PTI",
    "mmio_stale_data": "Mitigation: Clear CPU buffers",
    "retbleed": "Vulnerable",
    "spectre_v2": "Mitigation: Retpolines",
}
SLOWDOWNS = {"meltdown": 1.5, "mds": 1.2, "spectre_v2": 1.1, "indirect_target_selection": 1.01}


def states_with(cmdline):
    """Return the mitigations that a made-up kernel reports when it boots with `cmdline`.

    PTE inversion cannot be turned off, ITS needs spectre_v2, and MDS and MMIO stale data share
    one VERW, which stays until both are off.
    """
    off = {word.removesuffix("=off") for word in cmdline.replace("nopti", "meltdown").split()}
    if "mitigations" in off:
        off = set(ON)
    if "spectre_v2" in off:
        off.add("indirect_target_selection")
    if not {"mds", "mmio_stale_data"} <= off:
        off -= {"mds", "mmio_stale_data"}
    return {name: "Vulnerable" if name in off - {"l1tf"} else state for name, state in ON.items()}


def time_with(cmdline):
    on = Mitigations(states_with(cmdline)).on
    return math.prod(SLOWDOWNS.get(name, 1) for name in on)


class MadeUpGuests:
    method = "made up"

    def mitigations(self, options):
        return Mitigations(states_with(options))

    def compare(self, all_on, others):
        return {name: Added(time_with(all_on) / time_with(o) - 1) for name, o in others.items()}


def test_each_mitigation_gets_its_share():
    found = attribute(MadeUpGuests(), None)
    added = {name: share.added.mean for name, share in found.shares.items()}
    expected = {
        "meltdown": 0.5,
        "mds+mmio_stale_data": 0.2,
        "spectre_v2": 1.1 * 1.01 - 1,
        "indirect_target_selection": 0.01,
        ALL: math.prod(SLOWDOWNS.values()) - 1,
    }
    assert added == pytest.approx(expected) and list(added) == list(expected)
    assert sum(found.shares[name].share for name in list(expected)[:3]) == pytest.approx(1)
    assert found.shares["spectre_v2"].also_changes == ["indirect_target_selection"]
    assert found.not_measured == {
        "itlb_multihit": "no boot option is known that turns it off",
        "l1tf": "l1tf=off changes nothing that the guest reports",
    }


def test_the_guests_follow_the_host():
    host = {"meltdown": "Not affected", "spectre_v2": ON["spectre_v2"]}
    host |= {"retbleed": "Mitigation: IBRS", "tsa": "Mitigation: Clear CPU buffers"}
    found = attribute(MadeUpGuests(), Mitigations(host))
    assert list(found.shares) == ["spectre_v2", ALL]
    assert found.shares[ALL].added.mean == pytest.approx(0.1)
    assert found.not_measured["retbleed"] == "the guest lacks it, and says: Vulnerable"
    assert found.not_measured["tsa"] == "the guest's kernel does not know it"


def test_a_total_that_may_be_zero_has_no_shares():
    noisy = MadeUpGuests()
    noisy.compare = lambda _, others: dict.fromkeys(others, Added(0.01, (-0.02, 0.04)))
    assert {share.share for share in attribute(noisy, None).shares.values()} == {None}


@pytest.fixture
def build_directory(monkeypatch, tmp_path):
    directory = tmp_path / "build/kernels/defended"
    directory.mkdir(parents=True)
    for name in ("vmlinux", "bzImage", "config"):
        (directory / name).write_text("CONFIG_PIBE_HARDEN=y\n")
    monkeypatch.setenv("PIBE_BUILD", str(tmp_path / "build"))


def test_timing_under_kvm_resumes(cost, build_directory, monkeypatch):
    boots = []

    def boot(*_, cmdline, kvm, **__):
        assert kvm
        files = {name: state.encode() for name, state in states_with(cmdline).items()}
        return SimpleNamespace(check=lambda: SimpleNamespace(files=files))

    def time_in_guest(_, cmdline):
        boots.append(cmdline)
        if len(boots) == 7:
            raise KeyboardInterrupt
        return {stopwatch.MEAN: time_with(cmdline)}

    monkeypatch.setattr(guest, "boot", boot)
    monkeypatch.setattr(kvm, "why_no_kvm", lambda: None)
    monkeypatch.setattr(kvm, "time_in_guest", time_in_guest)
    monkeypatch.setattr(stopwatch, "programs", dict)

    command = "--attribute", "--no-build", "--rounds", "3", "--json"
    assert cost(*command)[0] == 130
    found = json.loads(cost(*command)[1])["attribution"]
    # Two whole rounds of three guests were kept.
    assert len(boots) == 7 + 3
    assert all(cmdline.startswith("pibe=off") for cmdline in boots)
    assert "timed" in found["method"]
    assert found["shares"]["spectre_v2"]["added"]["interval"] == pytest.approx([0.1, 0.1])


def test_without_kvm_the_figures_are_called_counts(cost, build_directory, monkeypatch, tmp_path):
    monkeypatch.setattr(kvm, "why_no_kvm", lambda: "no hardware virtualisation")
    monkeypatch.setattr(guests.CountedGuests, "mitigations", MadeUpGuests.mitigations)
    monkeypatch.setattr(guests.CountedGuests, "compare", MadeUpGuests.compare)
    out = " ".join(cost("--attribute", "--no-build", "--chart", "c.svg")[1].split())
    assert "counted on the emulated CPU" in out and "These are not times" in out
    assert "attributed_time no hardware virtualisation" in out
    assert "spectre_v2 +10.0% - 100%" in out
    assert "counted" in (tmp_path / "c.svg").read_text()


@pytest.mark.defences
def test_counted_guests_see_pti_go_and_resume(kernel, monkeypatch, tmp_path):
    with Steps() as steps:
        cache = ResultCache(tmp_path)
        counted = guests.CountedGuests(kernel("defended"), "Skylake-Client", cache, steps, 50)
        assert counted.mitigations("").is_on("meltdown")
        assert not counted.mitigations("nopti").is_on("meltdown")
        added = counted.compare("", {"meltdown": "nopti"})
        assert added["meltdown"].mean > 0.01

        monkeypatch.delattr(guest, "boot")
        assert counted.mitigations("").is_on("meltdown")
        assert counted.compare("", {"meltdown": "nopti"}) == added
