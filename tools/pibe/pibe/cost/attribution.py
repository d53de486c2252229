# SPDX-License-Identifier: GPL-2.0
"""Find each mitigation's share of the overhead, from guests that boot with one off at a time."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol

from pibe.cost.mitigations import Mitigations

ALL = "all"

# The boot options that turn off each mitigation, by its name in sysfs.
_OFF = {
    "gather_data_sampling": "gather_data_sampling=off",
    "indirect_target_selection": "indirect_target_selection=off",
    "l1tf": "l1tf=off",
    "mds": "mds=off",
    "meltdown": "nopti",
    "mmio_stale_data": "mmio_stale_data=off",
    "reg_file_data_sampling": "reg_file_data_sampling=off",
    "retbleed": "retbleed=off",
    "spec_rstack_overflow": "spec_rstack_overflow=off",
    "spec_store_bypass": "spec_store_bypass_disable=off",
    "spectre_v1": "nospectre_v1",
    "spectre_v2": "spectre_v2=off spectre_v2_user=off spectre_bhi=off",
    "srbds": "srbds=off",
    "tsa": "tsa=off",
    "tsx_async_abort": "tsx_async_abort=off",
    "vmscape": "vmscape=off",
}


@dataclass(frozen=True)
class Added:
    """How much more a guest with every mitigation takes than another, as a fraction of that one."""

    mean: float
    interval: tuple[float, float] | None = None


class Guests(Protocol):
    """Guests that differ only in their boot options."""

    @property
    def method(self) -> str: ...

    def mitigations(self, options: str) -> Mitigations: ...

    def compare(self, all_on: str, others: Mapping[str, str]) -> dict[str, Added]: ...


@dataclass(frozen=True)
class Share:
    options: str
    added: Added
    share: float | None
    """Its part of what all mitigations add together, or None if that total may be zero.

    The shares of mitigations that interact do not sum to 1.
    """
    also_changes: list[str]
    """Other mitigations that these options turn off or replace."""


@dataclass(frozen=True)
class Attribution:
    method: str
    guest: Mitigations
    shares: dict[str, Share]
    """The shares by mitigation, with ALL last. Names that go off only together are joined by +."""
    not_measured: dict[str, str]


def _options(names: Iterable[str]) -> str:
    return " ".join(_OFF[name] for name in names if name in _OFF)


def _groups(guest: Mitigations) -> list[list[str]]:
    """Group the mitigations that can be turned off only together.

    The kernel keeps its VERW instruction as long as any one of them needs it.
    """
    known = [name for name in guest.on if name in _OFF]
    clearing = [name for name in known if "verw" in guest.operations(name)]
    return [*([name] for name in known if name not in clearing), *([clearing] if clearing else [])]


def _changed(before: Mitigations, after: Mitigations) -> list[str]:
    return [name for name, state in before.states.items() if after.states[name] != state]


def attribute(guests: Guests, host: Mitigations | None) -> Attribution:
    """Measure each mitigation's share of the overhead.

    If `host` is given, the guests keep only the mitigations that it has on.
    """
    guest, all_on = guests.mitigations(""), ""
    if host and (all_on := _options(name for name in guest.on if not host.is_on(name))):
        guest = guests.mitigations(all_on)

    not_measured = {}
    for name in (host or guest).on:
        if name not in _OFF:
            not_measured[name] = "no boot option is known that turns it off"
        elif name not in guest.states:
            not_measured[name] = "the guest's kernel does not know it"
        elif not guest.is_on(name):
            not_measured[name] = f"the guest lacks it, and says: {guest.states[name]}"

    options, also_changes = {}, {}
    for group in _groups(guest):
        label, off = "+".join(group), _options(group)
        changed = _changed(guest, guests.mitigations(f"{all_on} {off}"))
        if set(group) & set(changed):
            options[label] = off
            also_changes[label] = [name for name in changed if name not in group]
        else:
            not_measured[label] = f"{off} changes nothing that the guest reports"
    options[ALL], also_changes[ALL] = "mitigations=off", []

    added = guests.compare(all_on, {label: f"{all_on} {off}" for label, off in options.items()})
    # Slowdowns multiply, so their logarithms are what adds up.
    whole = math.log1p(added[ALL].mean)
    is_clear = min(added[ALL].interval or (whole,)) > 0
    order = sorted(options, key=lambda label: (label == ALL, -added[label].mean))
    shares = {
        label: Share(
            options[label],
            added[label],
            math.log1p(added[label].mean) / whole if is_clear else None,
            also_changes[label],
        )
        for label in order
    }
    return Attribution(guests.method, guest, shares, not_measured)
