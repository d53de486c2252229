# SPDX-License-Identifier: GPL-2.0
"""Work out the fate of each call and its return: inlined, switched, left in a thunk, and so on.

The plugin's record says what was decided, and the binary shows what was built. This module pairs
the record's rows with the binary's instructions.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum
from typing import NamedTuple

from pibe.explain import reasons
from pibe.explain.decisions import Place, Row, bare, parse_chain
from pibe.explain.link import Branch, Link
from pibe.explain.reasons import Reason
from pibe.explain.switches import may_switch_returns
from pibe.image.code import STATIC_CALL_PREFIX
from pibe.image.space import Function

# A return that takes its thunk less often than this counts as switched, and the other way round.
_NEARLY_NEVER = 0.05


class Way(StrEnum):
    """How a call gets to its callee."""

    DIRECT = "direct"
    PROMOTED = "promoted"
    SWITCHED = "switched"
    THUNKED = "thunked"
    PATCHED = "patched"
    """The kernel makes a static or paravirt call direct."""
    EXEMPT = "exempt"


class Return(StrEnum):
    """How the callee comes back."""

    INLINED = "inlined"
    SWITCHED = "switched"
    MIXED = "mixed"
    """The callee has tail calls, and only some of the returns that may end it are switched."""
    THUNKED = "thunked"
    EXEMPT = "exempt"
    TAIL_CALL = "tail call"
    NONE = "none"
    """The callee never returns, or the compiler expanded or dropped the call."""


class Call(NamedTuple):
    host: str
    """The symbol of the function that holds the call, or held it before it was inlined."""
    callee: str
    """The callee's symbol. It is empty for the remaining targets of an indirect call."""
    chain: tuple[Place, ...]
    runs: float
    way: Way
    returns: Return
    why: tuple[Reason, ...] = ()
    branch: Branch | None = None
    thunked_returns: Mapping[str, float] = {}
    """The share of its runs that end in the thunked return of each function."""


class Fates:
    def __init__(self, link: Link, located: Iterable[Branch]) -> None:
        """Look up the source lines of `located`, to tell apart a function's calls to one callee.

        That is slow, so the caller chooses the branches. Among the others, the hottest calls are
        taken to be the switched ones.
        """
        self._link = link
        self._chains = link.locate(located)
        self._pairs: dict[str, list[tuple[Row, Branch | None]]] = {}
        self._returners: dict[str, dict[str, float]] = {}

    def recorded_calls(self, host: str) -> Iterator[Call]:
        """Yield the calls in a function that ran in the profile, or that the plugin changed."""
        return (self._call(row, branch) for row, branch in self._pair(host))

    def other_calls(self, host: str) -> Iterator[Call]:
        paired = {(branch, self._link.own_symbol(row.callee)) for row, branch in self._pair(host)}
        recorded = {branch for branch, _ in paired}
        for branch in self._link.branches(host):
            if branch.callee or branch.is_alternative:
                callees = [] if branch in recorded else [branch.callee]
            else:
                callees = [*self._switched_targets(branch), ""]
            kind = "static" if branch.is_static else "direct" if branch.callee else "indirect"
            for callee in callees:
                if (branch, callee) not in paired:
                    yield self._call(Row(False, host, callee, kind, 0, ""), branch)

    def _switched_targets(self, branch: Branch) -> list[str]:
        arms = sorted(self._link.switches.targets.get(branch.address, ()))
        return [self._link.symbol_of(f) for f in map(self._link.function_at, arms) if f]

    def _pair(self, host: str) -> list[tuple[Row, Branch | None]]:
        if host not in self._pairs:
            rows = sorted(self._link.decisions.rows.get(host, ()), key=lambda row: -row.runs)
            by_callee = defaultdict(list)
            for branch in self._link.branches(host):
                by_callee[branch.callee].append(branch)
            # The backend may have merged a call with one behind a gate.
            for branch in self._link.real_calls(host):
                by_callee.setdefault(branch.callee, [branch])
            taken: set[tuple[Branch, str]] = set()
            self._pairs[host] = [
                (row, None if row.inlined else self._choose(row, by_callee, taken)) for row in rows
            ]
        return self._pairs[host]

    def _choose(
        self, row: Row, by_callee: Mapping[str, list[Branch]], taken: set[tuple[Branch, str]]
    ) -> Branch | None:
        def lines(chain: tuple[Place, ...]) -> list[tuple[str, int]]:
            return [(bare(place.function), place.line) for place in chain]

        def is_at_its_line(branch: Branch) -> bool:
            chain = self._chains.get(branch.address)
            return chain is not None and lines(chain) == lines(parse_chain(row.chain))

        def is_at_another_line(branch: Branch) -> bool:
            """Return whether the branch is known to come from another line than the row.

            The backend may merge two calls into one, which then has line 0.
            """
            chain = self._chains.get(branch.address)
            return bool(chain and chain[-1].line) and not is_at_its_line(branch)

        def rank(branch: Branch) -> tuple[bool, ...]:
            callee = self._link.function(row.callee)
            start = callee.start if callee else 0
            return (
                is_at_its_line(branch),
                not is_at_another_line(branch),
                (branch, row.callee) not in taken,
                start in self._link.switches.targets.get(branch.address, ()),
                start in branch.return_switches,
                bool(branch.return_switches),
            )

        branch = max(self._fitting(row, by_callee), key=rank, default=None)
        if branch is None:
            return None
        # The backend may have expanded a copy or a fill in place.
        is_spare = (branch, row.callee) not in taken and not is_at_another_line(branch)
        if row.kind == "builtin" and not is_spare and not is_at_its_line(branch):
            return None
        taken.add((branch, row.callee))
        return branch

    def _fitting(self, row: Row, by_callee: Mapping[str, list[Branch]]) -> list[Branch]:
        if row.kind == "indirect":
            return [branch for branch in by_callee.get("", ()) if not branch.is_alternative]
        if row.kind not in ("static", "asm"):
            return by_callee.get(self._link.own_symbol(row.callee), [])
        branches = [branch for branches in by_callee.values() for branch in branches]
        if row.kind == "static":
            return [branch for branch in branches if branch.is_static]
        # The plugin sees only the start of a name such as __get_user_8, and no paravirt target.
        name = self._link.own_symbol(row.callee)
        return [
            branch
            for branch in branches
            if branch.callee.startswith(name)
            or (branch.is_alternative and not branch.callee and name == "[unknown]")
        ]

    def _call(self, row: Row, branch: Branch | None) -> Call:
        callee = self._link.own_symbol(row.callee)
        if branch and row.kind == "asm":
            callee = branch.callee
        located = self._chains.get(branch.address, ()) if branch else ()
        chain = parse_chain(row.chain) if row.chain else located
        call = Call(row.host, callee, chain, row.runs, self._way(row, callee, branch), Return.NONE)
        if branch is None:
            return call._replace(returns=Return.INLINED) if row.inlined else call
        returns, thunked = self._end(callee, branch)
        call = call._replace(returns=returns, branch=branch, thunked_returns=thunked)
        return call._replace(why=tuple(dict.fromkeys(self._why(row, call, branch))))

    def _way(self, row: Row, callee: str, branch: Branch | None) -> Way:
        if branch and (branch.is_static or (branch.is_alternative and not branch.callee)):
            return Way.PATCHED
        if branch and row.kind == "indirect" and self._link.exemption(row.host):
            return Way.EXEMPT
        if branch and row.kind == "indirect":
            return Way.SWITCHED if callee in self._switched_targets(branch) else Way.THUNKED
        return Way.PROMOTED if row.kind == "promoted" else Way.DIRECT

    def _end(self, callee: str, branch: Branch) -> tuple[Return, dict[str, float]]:
        if branch.is_tail:
            return Return.TAIL_CALL, {}
        # The target of a static call that never ran is unknown, but for its switch.
        if branch.is_static and callee == branch.callee and branch.return_switches:
            return Return.SWITCHED, {}
        if self._link.exemption(callee):
            return Return.EXEMPT, {}
        returners = self.returners(callee)
        if not returners:
            return Return.NONE, {}
        thunked = {
            name: share
            for name, share in returners.items()
            if not (function := self._link.function(name))
            or function.start not in branch.return_switches
        }
        if sum(thunked.values()) < _NEARLY_NEVER:
            return Return.SWITCHED, thunked
        is_mixed = sum(thunked.values()) < 1 - _NEARLY_NEVER
        return Return.MIXED if is_mixed else Return.THUNKED, thunked

    def returners(self, symbol: str) -> dict[str, float]:
        """Return the functions whose return may end a call to `symbol`, each with its share.

        There can be several, because `symbol` may make tail calls.
        """
        if symbol.startswith(STATIC_CALL_PREFIX):
            return {"": 1}
        if symbol not in self._returners:
            # Tail calls may go round in a circle.
            self._returners[symbol] = {symbol: 1}
            if function := self._link.function(symbol):
                self._returners[symbol] = self._follow_tail_calls(symbol, function)
        return self._returners[symbol]

    def _follow_tail_calls(self, symbol: str, function: Function) -> dict[str, float]:
        if symbol not in self._link.decisions.by_symbol:
            # Assembly may also fall through into the next function.
            has_return = self._link.count_returns(function)
            jumps = [b.callee for b in self._link.branches(symbol) if b.is_tail and b.callee]
            return self.returners(jumps[0]) if jumps and not has_return else {symbol: 1}

        tails: dict[str, float] = defaultdict(float)
        for row, branch in self._pair(symbol):
            if branch and branch.is_tail and row.runs:
                tails[self._link.own_symbol(row.callee)] += row.runs
        own = 0.0
        if self._link.count_returns(function):
            own = max(self._link.entries[symbol] - sum(tails.values()), 0) if tails else 1
        elif not tails:
            tails = {branch.callee: 1 for branch in self._link.branches(symbol) if branch.is_tail}

        total = own + sum(tails.values())
        shares: dict[str, float] = defaultdict(float, {symbol: own / total} if own else {})
        for callee, runs in tails.items():
            for returner, share in self.returners(callee).items():
                shares[returner] += share * runs / total
        return shares

    def _why(self, row: Row, call: Call, branch: Branch) -> Iterator[Reason]:
        link, sources = self._link, self._link.decisions.by_symbol
        both = (call.host, call.callee)
        if any(name in sources and sources[name].opt_out == "NO_OPTIMIZE" for name in both):
            yield reasons.OPTED_OUT
            return
        if any(function and link.is_transient(function) for function in map(link.function, both)):
            yield reasons.INIT_TEXT
            return
        yield self._why_kept(row, call)
        if call.way is Way.EXEMPT or call.returns is Return.EXEMPT:
            yield reasons.EXEMPT
        if branch.is_alternative:
            yield reasons.ALTERNATIVE
        if call.way is Way.THUNKED or call.returns in (Return.THUNKED, Return.MIXED):
            yield from self._why_thunked(call)

    def _why_kept(self, row: Row, call: Call) -> Reason:
        sources = self._link.decisions.by_symbol
        is_assembly = call.callee not in sources and self._link.function(call.callee)
        if row.kind == "slow":
            return reasons.SLOW_PATH
        if row.kind == "static":
            return reasons.STATIC_CALL
        if row.kind in ("asm", "builtin") or call.host not in sources:
            return reasons.ASSEMBLY
        if is_assembly and row.kind != "indirect":
            return reasons.ASSEMBLY
        if row.refusal:
            return reasons.refusal(row.refusal, row.reason, of_promotion=row.kind == "indirect")
        if not row.runs:
            return reasons.NOT_PROFILED
        if row.kind == "indirect":
            return reasons.EVEN_TARGETS if call.callee else reasons.UNKNOWN_TARGET
        return reasons.UNASKED

    def _why_thunked(self, call: Call) -> Iterator[Reason]:
        link = self._link
        if link.binary.is_module:
            yield reasons.MODULE
        elif not link.decisions.has_switches:
            yield reasons.SWITCHES_OFF
        elif not all(map(self._may_switch_returns, filter(link.function, call.thunked_returns))):
            yield reasons.UNSWITCHABLE
        elif not call.runs:
            yield reasons.NOT_PROFILED
        else:
            is_known = call.callee and "" not in call.thunked_returns
            yield reasons.SWITCH_BUDGET if is_known else reasons.UNKNOWN_TARGET

    def _may_switch_returns(self, symbol: str) -> bool:
        source = self._link.decisions.by_symbol.get(symbol)
        return may_switch_returns(source.symbols if source else [symbol], is_c=bool(source))
