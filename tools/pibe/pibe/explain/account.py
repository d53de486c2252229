# SPDX-License-Identifier: GPL-2.0
"""Gather all that is known about one function, as the data that --json prints."""

from collections.abc import Iterable
from typing import Any

from pibe.explain.decisions import Place, bare, is_same_function, parent, parse_chain
from pibe.explain.fates import Call, Fates
from pibe.explain.link import Link
from pibe.explain.lookup import Subject

Account = dict[str, Any]


def give_account(subject: Subject) -> Account:
    link = subject.link
    sources = [
        link.decisions.by_symbol[s] for s in subject.symbols if s in link.decisions.by_symbol
    ]
    functions = [function for function in map(link.function, subject.symbols) if function]
    starts = {function.start for function in functions}
    slow_paths = [
        source.symbols[0]
        for source in link.decisions.sources
        if source.name != subject.name == parent(source.name)
    ]
    own = {*subject.symbols, *slow_paths}
    copies, callers = _hosts_of_copies(subject), _callers(subject, starts)
    hosts = sorted(own | copies | callers)
    fates = Fates(link, (branch for host in hosts for branch in link.branches(host)))
    calls = [
        call for host in hosts for call in (*fates.recorded_calls(host), *fates.other_calls(host))
    ]

    made, received = [], []
    for call in calls:
        depth = _depth_of(subject, call)
        if depth is not None or call.host in own:
            made.append(_describe(link, call, call.chain[depth or 0 :]))
        returns_here = call.branch and starts & call.branch.return_switches
        if call.callee in subject.symbols or (
            returns_here and not own.isdisjoint(fates.returners(call.callee))
        ):
            received.append(_describe(link, call, call.chain))

    real_calls = [b for host in hosts for b in link.real_calls(host) if b.callee in subject.symbols]
    return {
        "function": subject.name,
        "binary": str(link.files.binary),
        "symbols": _shown(link, subject.symbols),
        "is_assembly": bool(subject.symbols) and not sources,
        "entries": sum(source.entries for source in sources) if sources else None,
        "bytes": sum(function.end - function.start for function in functions),
        "return_instructions": sum(map(link.count_returns, functions)),
        "slow_paths": _shown(link, slow_paths),
        "calls_behind_gates": len(real_calls),
        "returns_switched_behind_gates": sum(bool(call.return_switches) for call in real_calls),
        "opt_out": next((f"CONFIG_PIBE_{s.opt_out}" for s in sources if s.opt_out), None),
        "exemption": next(filter(None, map(link.exemption, subject.symbols)), None),
        "callers": _hottest_first(received),
        "calls": _hottest_first(made),
    }


def _shown(link: Link, symbols: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(map(link.shown, symbols)))


def _hosts_of_copies(subject: Subject) -> set[str]:
    return {
        host
        for host, rows in subject.link.decisions.rows.items()
        for row in rows
        if (row.inlined and row.callee in subject.symbols)
        or (subject.name in row.chain and _is_in(subject.name, parse_chain(row.chain)))
    }


def _is_in(name: str, chain: Iterable[Place]) -> bool:
    return any(place.function == name for place in chain)


def _callers(subject: Subject, starts: set[int]) -> set[str]:
    """Return the callers that ran in the profile, and those that its switch returns to."""
    link = subject.link
    recorded = {
        host
        for host, rows in link.decisions.rows.items()
        for row in rows
        if link.own_symbol(row.callee) in subject.symbols
        or (row.kind == "asm" and subject.name.startswith(row.callee))
    }
    arms = (address for address, of in link.switches.returning_to.items() if of & starts)
    switched = filter(None, (link.function_at(address - 1) for address in arms))
    return recorded | set(map(link.symbol_of, switched))


def _depth_of(subject: Subject, call: Call) -> int | None:
    """Return the subject's position in the call's inline chain, or None if it is not there."""
    for depth, place in enumerate(call.chain):
        if is_same_function(subject.name, place.function):
            return depth
    return None


def _describe(link: Link, call: Call, chain: tuple[Place, ...]) -> dict[str, Any]:
    host = link.function(call.host)
    return {
        "in": link.shown(call.host),
        "offset": call.branch.address - host.start if call.branch and host else None,
        "source": [
            {
                "file": place.function.rpartition(":")[0],
                "function": bare(place.function),
                "line": place.line,
                "inlined_by_pibe": place.inlined,
            }
            for place in chain
        ],
        "callee": link.shown(call.callee) or None,
        "runs": call.runs if call.host in link.decisions.by_symbol else None,
        "call": call.way.value,
        "return": call.returns.value,
        "why": [reason._asdict() for reason in call.why],
    }


def _hottest_first(calls: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(
        calls, key=lambda call: (-(call["runs"] or 0), [p["line"] for p in call["source"]])
    )
