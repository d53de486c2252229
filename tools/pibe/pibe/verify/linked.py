# SPDX-License-Identifier: GPL-2.0
"""Check the sites of a finished vmlinux or module, and the tables that boot patches them from.

"objtool --pibe" needs the kernel's tree and the relocations of vmlinux.o. A package has neither.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from iced_x86 import FlowControl

from pibe.image import patches
from pibe.image.exemptions import exemptions
from pibe.image.patches import Alternative
from pibe.image.thunk_list import EntryKind, Sites
from pibe.verify import features
from pibe.verify.branches import Branch, Kind, bare_kind_at, find_branches
from pibe.verify.findings import Fault, Findings
from pibe.verify.image import Image
from pibe.verify.text import DISPLACEMENT_BYTES, Ranges

_RETURN_SITES, _RETPOLINE_SITES = ".return_sites", ".retpoline_sites"
# The table that lists the sites of each kind of thunk.
_TABLE_OF = {EntryKind.RETURN: _RETURN_SITES, EntryKind.INDIRECT: _RETPOLINE_SITES}
# The kernel finds each table by a symbol, and by that symbol with "_end".
_BOUNDS_OF = {
    _RETURN_SITES: "__return_sites",
    _RETPOLINE_SITES: "__retpoline_sites",
    ".altinstructions": "__alt_instructions",
}


class _Home(NamedTuple):
    """Where an instruction runs, and the alternative that copies it there, if one does."""

    address: int
    alternative: Alternative | None = None


def check_code(image: Image, findings: Findings) -> None:
    _Checker(image, findings).run()


class _Checker:
    def __init__(self, image: Image, findings: Findings) -> None:
        self._image = image
        self._layout = image.layout
        self._findings = findings
        self._tally: Counter[str] = Counter()
        self._faults: dict[int, Fault] = {}

        binary = image.binary
        self._alternatives = patches.alternatives(binary)
        self._jump_labels = patches.jump_labels(binary)
        self._listed = {table: patches.sites(binary, table) for table in _TABLE_OF.values()}
        self._unmatched = {table: set(sites) for table, sites in self._listed.items()}
        self._templates = binary.section(".altinstr_replacement")
        self._copies: defaultdict[int, list[_Home]] = defaultdict(list)
        for site, choice in self._choices():
            for offset, address in enumerate(choice.replacement):
                self._copies[address].append(_Home(site + offset, choice))

        exempt = Ranges(() if binary.is_module else self._exempt_extents(pointers=False))
        # check_thunks() follows the thunks from their entries.
        self._exempt = exempt | self._layout.thunks
        self._pointers = Ranges(self._exempt_extents(pointers=True))

    def _choices(self) -> Iterator[tuple[int, Alternative]]:
        return ((site, each) for site, choices in self._alternatives.items() for each in choices)

    def _exempt_extents(self, *, pointers: bool) -> Iterator[range]:
        names = (each.symbol for each in exemptions() if each.is_pointer == pointers)
        return filter(None, map(self._image.extent_of, names))

    def run(self) -> None:
        text = self._image.text
        starts = [function.address for function in self._image.binary.functions]
        landings = [*self._jump_labels.values(), *chain(*self._listed.values())]
        for site, choice in self._choices():
            landings += *choice.replacement[:1], site + choice.size
        watched = self._exempt | self._layout.stubs
        for branch in find_branches(text, starts, watched, landings):
            for home in self._homes_of(branch):
                self._check_branch(branch, home)
        self._check_tables()

        tally = self._tally
        self._findings.faults += self._faults.values()
        self._findings.checked.append(
            f"{sum(map(len, text.regions.values())):,} bytes of code, "
            f"with {tally[_RETURN_SITES]:,} thunked returns, "
            f"{tally[_RETPOLINE_SITES]:,} thunked indirect branches "
            f"and {tally['exempt']:,} exempt ones"
        )

    def _refuse(self, address: int, cause: str) -> None:
        self._faults.setdefault(address, Fault(cause, self._image.place(address)))

    def _homes_of(self, branch: Branch) -> list[_Home]:
        copies = self._copies.get(branch.address, [])
        runs_in_place = not copies or branch.address not in self._templates
        return [_Home(branch.address), *copies] if runs_in_place else copies

    def _check_branch(self, branch: Branch, home: _Home) -> None:
        if branch.kind is Kind.DIRECT:
            self._check_site(branch, home)
        elif home.address in self._exempt or self._is_paravirt(branch, home):
            self._tally["exempt"] += 1
        elif branch.kind is Kind.INVALID:
            self._findings.doubts.append(f"{self._image.place(home.address)}: {branch.kind.value}")
        else:
            self._refuse(home.address, branch.kind.value)

    def _is_paravirt(self, branch: Branch, home: _Home) -> bool:
        """Is it a call through an exempt table, which an alternative replaces on every CPU?"""
        choices = () if home.alternative else self._alternatives.get(branch.address, ())
        return (
            branch.kind is Kind.INDIRECT_CALL
            and branch.target in self._pointers
            and any(features.needs(choice, features.ALWAYS) for choice in choices)
        )

    def _check_site(self, branch: Branch, home: _Home) -> None:
        entry = self._layout.entry_of(branch, (Sites.LINKED,))
        if entry and (table := _TABLE_OF.get(entry.kind)):
            self._check_listed(branch, home, table)
        elif entry or home.address in self._layout.thunks or self._is_private(branch, home):
            return
        elif branch.target in self._layout.thunks or branch.target in self._layout.stubs:
            target = self._image.name_of_target(branch.target)
            self._refuse(home.address, f"branch into {target}, where no site may enter")
        elif home.address not in self._exempt and (
            kind := bare_kind_at(self._image.text, branch.target)
        ):
            self._refuse(home.address, f"branch to a {kind.value} in exempt code")

    def _is_private(self, branch: Branch, home: _Home) -> bool:
        """Is it a permitted jump to pibe_private_return?

        That thunk is a bare RET unless call depth tracking is on, so only exempt code may use it,
        and only in an alternative for that feature.
        """
        return bool(
            self._layout.entry_of(branch, (Sites.PRIVATE,))
            and home.address in self._exempt
            and home.alternative
            and features.needs(home.alternative, features.CALL_DEPTH)
        )

    def _check_listed(self, branch: Branch, home: _Home, table: str) -> None:
        """Check a thunked branch against the table from which boot patches it.

        An indirect branch has its defences even if it is not patched, but a return has none.
        """
        self._tally[table] += 1
        # Boot patches a replacement before it copies it.
        self._unmatched[table].discard(branch.address)
        if table != _RETURN_SITES or home.address in self._layout.thunks:
            return
        is_long = branch.end - branch.address > DISPLACEMENT_BYTES
        if branch.flow != FlowControl.UNCONDITIONAL_BRANCH or not is_long:
            self._refuse(home.address, "return that is no plain 32-bit jump, so never patched")
        elif branch.address not in self._listed[table] and home.address not in self._exempt:
            self._refuse(home.address, f"return missing from {table}, so never patched")

    def _check_tables(self) -> None:
        for table, sites in self._unmatched.items():
            for site in sorted(sites):
                self._refuse(site, f"{table} lists it, but it does not go to such a thunk")
        for site, choice in self._choices():
            if any(self._image.text.base_of(address) is None for address in choice.replacement):
                self._refuse(site, "an alternative replaces it with bytes that are not code")
        unpatchable = self._layout.thunks | self._layout.stubs
        for site, target in self._jump_labels.items():
            if site in unpatchable or target in unpatchable:
                self._refuse(site, "a static key makes a jump here, in or into a thunk")

        binary = self._image.binary
        for table, start in () if binary.is_module else _BOUNDS_OF.items():
            if binary.between(start, f"{start}_end") != binary.section(table):
                self._findings.doubts.append(
                    f"{start} does not match the section {table}; copy or build it again"
                )
