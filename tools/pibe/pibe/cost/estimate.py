# SPDX-License-Identifier: GPL-2.0
"""Estimate a workload's overhead from the branches in its profile and their cost on this CPU."""

from collections import Counter
from dataclasses import dataclass

from pibe.cost.mitigations import Mitigations, When
from pibe.cost.prices import Prices
from pibe.support.errors import PibeError
from pibe_kbuild.profile import Profile

# A profile has no duration. An unprotected kernel executes about 40 instructions for each return
# or indirect call (counted: the median LMBench test), and is taken to finish two in a cycle.
CYCLES_PER_CALL = 20
# The share of all executed calls that PIBE inlines. The optimiser reports 74% for defconfig and 79%
# for the demo.
INLINED_SHARE = 0.75
# For the estimate of work that the profile did not see.
UNTRAINED_SHARE = 0.1

SCENARIOS = {
    "running": "the running kernel's mitigations",
    "defended": "all defences, without PIBE",
    "pibe": "all defences, with PIBE",
    "pibe_at_best": "  if inlining saves the calls too",
    "pibe_untrained": f"  if {UNTRAINED_SHARE:.0%} of the branches are new",
}


@dataclass(frozen=True)
class Events:
    calls: int
    """The number of calls, which is also taken as the number of returns."""
    indirect_calls: int
    commonest_callers: int
    """The calls that come from their callee's hottest site, and so return by the first arm."""
    system_calls: int
    task_switches: int


@dataclass(frozen=True)
class Estimate:
    """The estimated overheads, as fractions of the time that an unprotected kernel takes."""

    events: Events
    unprotected_ticks: float
    time_is_assumed: bool
    branches: dict[str, float]
    """The overhead of returns and indirect calls in each scenario."""
    boundary: float
    """What runs at system calls and task switches, which is the same in every scenario."""
    left_out: list[str]
    """The operations at the boundary that have no price, or no count in the profile."""

    def overhead(self, scenario: str) -> float:
        return self.branches[scenario] + self.boundary

    def against_running(self, scenario: str) -> float:
        return (1 + self.overhead(scenario)) / (1 + self.overhead("running")) - 1


def count_events(profile: Profile) -> Events:
    hottest: Counter[str] = Counter()
    by_name: Counter[str] = Counter()
    for edge, count in profile.counts.items():
        hottest[edge.callee] = max(hottest[edge.callee], count)
        # GCC adds such suffixes as .isra.0.
        by_name[edge.callee.rpartition(":")[2].partition(".")[0]] += count
    return Events(
        calls=by_name.total(),
        indirect_calls=sum(n for edge, n in profile.counts.items() if edge.kind == "indirect"),
        commonest_callers=hottest.total(),
        system_calls=by_name["x64_sys_call"],
        task_switches=by_name["finish_task_switch"],
    )


def check_has_scale(profile: Profile) -> None:
    if profile.sources != {"counters"}:
        raise PibeError(
            f"{profile.path} is not from counters, so it gives the proportions of the calls and "
            "not their number; leave out --kernel-seconds"
        )


def _branch_ticks(events: Events, prices: Prices, mitigations: Mitigations) -> dict[str, float]:
    def total(each_return: float, each_indirect_call: float) -> float:
        return events.calls * each_return + events.indirect_calls * each_indirect_call

    def price(thunk: str | None) -> float:
        return prices[thunk] if thunk else 0

    stock = mitigations.stock_thunk
    defended = total(prices[f"{stock}defended_return"], prices[f"{stock}defended_call"])
    # The misses are timed with no stock thunk behind them.
    searching = total(
        prices["return_switch_miss"] - prices["defended_return"],
        prices["call_switch_miss"] - prices["defended_call"],
    )
    first = events.commonest_callers / events.calls
    hit = first * prices["return_switch_hit"] + (1 - first) * prices["return_switch_wide"]
    # A promoted call has a compare and a guard, as a switch has.
    trained = total((1 - INLINED_SHARE) * hit, prices["call_switch_hit"])
    return {
        "running": total(price(mitigations.return_thunk), price(mitigations.call_thunk)),
        "defended": defended,
        "pibe": trained,
        "pibe_at_best": trained - total(INLINED_SHARE * prices["bare_return"], 0),
        "pibe_untrained": trained + UNTRAINED_SHARE * (defended + searching - trained),
    }


def _boundary_ticks(
    events: Events, prices: Prices, mitigations: Mitigations
) -> tuple[float, list[str]]:
    ticks, left_out = 0.0, set()
    counts = {When.SYSTEM_CALL: events.system_calls, When.TASK_SWITCH: events.task_switches}
    for event, count in counts.items():
        for operation, times in mitigations.at_each(event).items():
            price = prices.measured.get(f"kernel_{operation}") or prices.measured.get(operation)
            if count and price:
                ticks += count * times * price.ticks
            else:
                left_out.add(operation)
    return ticks, sorted(left_out)


def estimate(
    events: Events, prices: Prices, mitigations: Mitigations, kernel_ticks: float | None = None
) -> Estimate:
    """Estimate the overhead of `events` in each scenario.

    `kernel_ticks` is the time that the profiled work takes in a kernel with `mitigations`.
    """
    branches = _branch_ticks(events, prices, mitigations)
    boundary, left_out = _boundary_ticks(events, prices, mitigations)
    if kernel_ticks is None:
        unprotected = events.calls * CYCLES_PER_CALL * prices.units["cycle"]
    else:
        unprotected = kernel_ticks - branches["running"] - boundary
        # No kernel is quicker than its calls alone.
        if (lacking := events.calls * prices["bare_return"] - unprotected) > 0:
            least = (kernel_ticks + lacking) / prices.units["second"]
            raise PibeError(
                f"the profile's {events.calls:,} calls alone take {least:.3g} seconds here; give "
                "--kernel-seconds the system time, on all CPUs, of all the work that was profiled"
            )
    shares = {scenario: ticks / unprotected for scenario, ticks in branches.items()}
    return Estimate(
        events, unprotected, kernel_ticks is None, shares, boundary / unprotected, left_out
    )


def why_impossible(prices: Prices) -> str | None:
    """Return why no estimate can be made, or None if one can.

    It needs the price of a switch. Whatever keeps a thunk from being timed does so for a switch
    too.
    """
    return prices.not_measured.get("return_switch_hit")
