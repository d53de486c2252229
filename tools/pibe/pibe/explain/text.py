# SPDX-License-Identifier: GPL-2.0
"""Format the account of a function as text for a terminal."""

import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

from tabulate import tabulate

from pibe.explain import reasons
from pibe.explain.account import Account
from pibe.explain.decisions import bare

_Call = dict[str, Any]
_WIDTH = 80


def format_account(account: Account, limit: int) -> Iterator[str]:
    """Yield lines. Each table has at most `limit` rows, or all for 0."""
    yield f"{account['function']}, in {account['binary']}"
    yield from textwrap.wrap(" ".join(_facts(account)), _WIDTH, break_on_hyphens=False)

    def caller(call: _Call) -> tuple[str, ...]:
        through = "" if call["callee"] in account["symbols"] else f" via {_callee(call)}"
        return (f"{call['in']}{through}", _where(call))

    def callee(call: _Call) -> tuple[str, ...]:
        inlined = [inner for outer, inner in pairwise(call["source"]) if outer["inlined_by_pibe"]]
        line = str(call["source"][0]["line"] or "?") if call["source"] else _offset(call)
        return (line, _callee(call) + (f" from {inlined[-1]['function']}" if inlined else ""))

    shown: list[_Call] = []
    if account["symbols"]:
        yield from ("", "Calls to it, and its returns:")
        yield from _table(account["callers"], ("Caller", "At"), caller, limit, shown)
        if account["return_instructions"] and not account["exemption"]:
            other = "other " if account["callers"] else ""
            yield f"  Its return to any {other}caller is thunked."
    yield from ("", "Calls that it makes:")
    yield from _table(account["calls"], ("Line", "Callee"), callee, limit, shown, hosts=True)

    why = dict.fromkeys(reasons.Reason(**reason) for call in shown for reason in call["why"])
    if why:
        yield from ("", "Why:")
    for name, text, remedy in why:
        label = f"  {name:<16}"
        yield from textwrap.wrap(
            f"{text} {remedy}",
            _WIDTH,
            initial_indent=label,
            subsequent_indent=" " * len(label),
            break_long_words=False,
            break_on_hyphens=False,
        )


def _facts(account: Account) -> Iterator[str]:
    inlined = sum(call["return"] == "inlined" for call in account["callers"])
    if not account["symbols"]:
        yield "The compiler inlined it everywhere, so it has no return."
        yield "These are its copies in which a call ran."
        return
    if account["is_assembly"]:
        yield "It is assembly or built without LTO, so it is never inlined."
    elif account["entries"]:
        yield f"The profile enters it {_some(round(account['entries']), 'time')}."
    else:
        ran = any(call["runs"] for call in account["calls"])
        yield (
            "Only copies that the compiler inlined ran."
            if ran
            else "The profile has no call to it."
        )
    if inlined:
        yield f"PIBE inlined it in {_some(inlined, 'place')}."
    if gated := account["calls_behind_gates"]:
        switched = account["returns_switched_behind_gates"]
        yield f"Tracing or patching it brings back {_some(gated, 'call')},"
        yield f"{switched:,} with a switched return."
    if account["bytes"]:
        returns = _some(account["return_instructions"], "return instruction")
        yield f"Its own code is {account['bytes']:,} bytes, with {returns}."
    else:
        yield "No code of its own is left."
    if account["slow_paths"]:
        yield f"Its rare paths are now {', '.join(account['slow_paths'])}."
    if account["opt_out"]:
        yield f"It matches {account['opt_out']}, and is protected like any other."
    if account["exemption"]:
        yield reasons.exemption(account["exemption"])


def _table(
    calls: list[_Call],
    headers: tuple[str, ...],
    name: Callable[[_Call], tuple[str, ...]],
    limit: int,
    shown: list[_Call],
    *,
    hosts: bool = False,
) -> Iterator[str]:
    """Yield a table of calls, and add the calls that it lists to `shown`.

    Copies of a call that have the same fate share a row.
    """
    groups = defaultdict(list)
    for call in calls:
        why = ", ".join(reason["name"] for reason in call["why"])
        groups[call["call"], call["return"], *name(call), why].append(call)
    ranked = sorted(groups.items(), key=lambda group: -_runs(group[1]))
    listed = ranked[: limit or None]
    shown += (call for _, group in listed for call in group)
    if not listed:
        yield "  None." if hosts else "  None that ran, and none with a switched return."
        return

    hosts = hosts and any(bare(c["in"]) != c["source"][0]["function"] for c in calls if c["source"])
    rows = [
        [
            "?" if group[0]["runs"] is None else f"{_runs(group):,.0f}",
            *cells,
            *[_hosts(group)] * hosts,
            why,
        ]
        for (*cells, why), group in listed
    ]
    table = tabulate(
        rows,
        ["Runs", "Call", "Return", *headers, *["In the code of"] * hosts, "Why"],
        tablefmt="plain",
        disable_numparse=True,
        colalign=["right"],
    )
    yield from textwrap.indent(table, "  ").split("\n")
    if len(listed) < len(ranked):
        yield f"  ... and {_some(len(ranked) - len(listed), 'colder row')}; -n 0 shows all."


def _runs(calls: list[_Call]) -> float:
    return float(sum(call["runs"] or 0 for call in calls))


def _hosts(calls: list[_Call]) -> str:
    hottest, *others = dict.fromkeys(call["in"] for call in calls)
    return f"{hottest} +{len(others)}" if others else str(hottest)


def _callee(call: _Call) -> str:
    return str(call["callee"] or "(any other target)")


def _offset(call: _Call) -> str:
    return f"+{call['offset']:#x}"


def _where(call: _Call) -> str:
    """Say where a call is.

    A line in a header, such as that of spin_lock(), does not help: it is the same for every caller.
    """
    if not call["source"]:
        return _offset(call)
    place = min(reversed(call["source"]), key=lambda place: place["file"].endswith(".h"))
    return f"{place['file']}:{place['line'] or '?'}"


def _some(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)
