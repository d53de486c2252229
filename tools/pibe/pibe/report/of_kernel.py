# SPDX-License-Identifier: GPL-2.0
"""Work out the report's figures from an optimised vmlinux and the records of its link."""

import re
from pathlib import Path

from pibe.explain import reasons
from pibe.explain.builds import LinkFiles, find_links
from pibe.explain.decisions import RELINK, parent
from pibe.explain.fates import Call, Fates, Return, Way
from pibe.explain.link import Branch, Link
from pibe.image.space import PREAMBLES
from pibe.report.figures import Exempt, Figures, KernelFacts
from pibe.support.errors import PibeError

_COUNT = re.compile(r"^([\w-]+)\t([0-9]+)$", re.MULTILINE)
_EXEMPT = re.compile(r"^exempt\t([0-9]+)\t(.+)\t(.+)$", re.MULTILINE)
_UNKNOWN = "(unknown target)"
_FROM_ASSEMBLY = reasons.Reason(
    "FromAssembly", "Assembly or a module calls it, and it has no return switch."
)


def kernel_figures(build: Path | None) -> Figures:
    files = find_links(build)[0]
    if files.is_module:
        raise PibeError(
            f"{files.binary} is a module, and a report is about vmlinux; "
            "name the kernel's build directory, or ask 'pibe explain' about the module"
        )
    link = Link(files)
    counted, exempt = _read_check(files)
    facts = KernelFacts(link.decisions.policy, counted)
    facts.counted["inlined"] = sum(
        row.inlined for rows in link.decisions.rows.values() for row in rows
    )
    figures = Figures(
        f"Linux {link.binary.release}" if link.binary.release else "vmlinux",
        str(files.binary.absolute()),
        exempt,
        facts,
    )
    hosts = [host for host, rows in link.decisions.rows.items() if any(r.runs for r in rows)]
    fates = Fates(link, (branch for host in hosts for branch in _doubtful(link, host)))
    for host in hosts:
        for call in fates.recorded_calls(host):
            if call.runs:
                _add_call(figures, facts, link, call)
    _add_returns_to_assembly(figures, facts, link)
    _add_sizes(figures, link)
    return figures


def _read_check(files: LinkFiles) -> tuple[dict[str, int], list[Exempt]]:
    """Return objtool's counts, and the exemptions that it used."""
    path = files.report("check")
    text = path.read_text(errors="replace") if path.is_file() else ""
    counts = {name: int(number) for name, number in _COUNT.findall(text)}
    if not counts.keys() >= {"thunked-returns", "thunked-calls", "thunked-jumps", "text-bytes"}:
        raise PibeError(f"{path} is missing or cut off; remove vmlinux.o and {RELINK}")
    return counts, [Exempt(symbol, why, int(uses)) for uses, symbol, why in _EXEMPT.findall(text)]


def _doubtful(link: Link, host: str) -> list[Branch]:
    """Return the thunked calls that only their lines can tell from others, which ran."""
    rows = [row for row in link.decisions.rows[host] if not row.inlined and row.runs >= 1]
    ran = {link.own_symbol(row.callee) for row in rows}
    rivalled = {link.own_symbol(row.callee) for row in rows if row.kind == "builtin"}
    thunked = []
    for branch in link.branches(host):
        if branch.is_tail or branch.return_switches:
            rivalled.add(branch.callee)
        elif branch.callee in ran:
            thunked.append(branch)
    return [branch for branch in thunked if branch.callee in rivalled]


def _outcome(call: Call) -> str:
    if call.returns is Return.INLINED:
        return "inlined"
    if call.way is Way.THUNKED or call.returns in (Return.THUNKED, Return.MIXED):
        return "other" if reasons.ALTERNATIVE in call.why else "thunked"
    return "switched" if Return.SWITCHED is call.returns or call.way is Way.SWITCHED else "other"


def _add_call(figures: Figures, facts: KernelFacts, link: Link, call: Call) -> None:
    # As in the profile, the caller is the function that had the call before PIBE inlined.
    inlined = [depth for depth, place in enumerate(call.chain[:-1], 1) if place.inlined]
    caller = call.chain[max(inlined, default=0)].function
    callee = link.source_name(call.callee) or _UNKNOWN
    if parent(callee) == callee:
        figures.edges[caller, callee][_outcome(call)] += call.runs
        figures.subsystem(caller).runs += call.runs

    if reasons.ALTERNATIVE in call.why:
        facts.on_some_cpus += call.runs * sum(call.thunked_returns.values())
        return
    if call.way is Way.THUNKED:
        host = link.source_name(call.host)
        figures.thunks[host].calls += call.runs
        _blame(facts, host, call.runs, call.why[-1])
    for symbol, share in call.thunked_returns.items():
        returner = link.source_name(symbol) or _UNKNOWN
        figures.thunks[returner].returns += call.runs * share
        reason = call.why[-1] if _outcome(call) == "thunked" else reasons.SWITCH_BUDGET
        _blame(facts, returner, call.runs * share, reason if symbol else reasons.UNKNOWN_TARGET)


def _blame(facts: KernelFacts, function: str, runs: float, reason: reasons.Reason) -> None:
    facts.causes[function][reason.name] += runs
    facts.reasons[reason.name] = reason


def _add_returns_to_assembly(figures: Figures, facts: KernelFacts, link: Link) -> None:
    """Add the returns of functions that only assembly calls, for which the record has no rows."""
    called = {link.own_symbol(row.callee) for rows in link.decisions.rows.values() for row in rows}
    switched = set[int]().union(*link.switches.returning_to.values())
    for source in link.decisions.sources:
        if not source.entries or source.symbols[0] in called:
            continue
        function = link.function(source.symbols[0])
        if function and function.start not in switched and link.count_returns(function):
            figures.thunks[source.name].returns += source.entries
            reason = reasons.OPTED_OUT if source.opt_out == "NO_OPTIMIZE" else _FROM_ASSEMBLY
            _blame(facts, source.name, source.entries, reason)


def _add_sizes(figures: Figures, link: Link) -> None:
    """Add the code sizes. With no unoptimised link at hand, growth is scaled from estimates."""
    decisions = link.decisions
    counted = 0
    now: dict[str, int] = {}
    for function in link.binary.functions:
        if function.name.startswith(PREAMBLES):
            continue
        if source := link.source_at(function.address):
            figures.subsystem(source.name).size += function.size
            counted += function.size
            symbol = source.symbols[0]
            now[symbol] = decisions.new_bytes.get(symbol, source.estimated_bytes)
        else:
            figures.subsystem(function.name).size += function.size

    scale = counted / max(sum(now.values()), 1)
    inlined = {row.callee for rows in decisions.rows.values() for row in rows if row.inlined}
    for symbol in sorted((inlined | decisions.new_bytes.keys()) & decisions.by_symbol.keys()):
        source = decisions.by_symbol[symbol]
        before = source.estimated_bytes if parent(source.name) == source.name else 0
        figures.subsystem(source.name).growth += (now.get(symbol, 0) - before) * scale
