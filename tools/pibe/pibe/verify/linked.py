# SPDX-License-Identifier: GPL-2.0
"""Hold a finished vmlinux or module to the rules of "objtool --pibe".

objtool needs the kernel's tree and the relocations of vmlinux.o, and a package has neither.
"""

import re
from collections import Counter
from functools import cached_property

from pibe.errors import PibeError
from pibe.exemptions import exemptions
from pibe.sampling import patches
from pibe.sampling.binary import Binary
from pibe.verify.branches import Branch, Kind, find_branches
from pibe.verify.findings import Fault, Findings

_RETURN_THUNK = "__x86_return_thunk"
_INDIRECT_THUNK = re.compile(r"__x86_indirect_thunk_r\w+")
_INNER_THUNK = re.compile(
    r"(?:__x86|its|retbleed|srso|srso_alias|call_depth)_return_thunk"
    r"|__x86_indirect_\w+|__static_call_return"
)
_DISPLACEMENT_BYTES = 4


def check_code(binary: Binary, findings: Findings) -> None:
    rules = _Rules(binary)
    starts = [function.address for function in binary.functions]
    # In a module, only its relocation says where a branch leads.
    targets = None if binary.is_module else rules.thunks
    tally: Counter[str] = Counter()
    for section in binary.code_sections:
        code = binary.read(section.start, section.stop - section.start)
        if len(code) != section.stop - section.start:
            raise PibeError("its code is cut off; copy or build it again")
        tally["bytes"] += len(code)
        for branch in find_branches(code, section.start, starts, targets):
            thunk = rules.thunk_entered(branch)
            if branch.kind is Kind.DIRECT and not thunk:
                continue
            cause = rules.fault(branch, thunk)
            if not cause:
                tally["returns" if thunk == _RETURN_THUNK else "indirect"] += 1
            elif rules.is_exempt(branch):
                tally["exempt"] += 1
            elif branch.kind is Kind.INVALID:
                findings.doubts.append(f"{rules.place(branch)}: {cause}")
            else:
                findings.faults.append(Fault(cause, rules.place(branch)))
    findings.checked.append(
        f"{tally['bytes']:,} bytes of code, with {tally['returns']:,} thunked returns, "
        f"{tally['indirect']:,} thunked indirect branches and {tally['exempt']:,} exempt ones"
    )


class _Rules:
    def __init__(self, binary: Binary) -> None:
        self._binary = binary
        self._return_sites = patches.sites(binary, ".return_sites")
        self.thunks = {
            symbols[0].address: name
            for name, symbols in binary.symbols.items()
            if _INNER_THUNK.fullmatch(name) and not name.endswith("_array")
        }

    def thunk_entered(self, branch: Branch) -> str:
        """Return the name of the stock thunk that a direct branch leads to, if any."""
        if branch.kind is not Kind.DIRECT:
            return ""
        if reference := self._binary.relocations.get(branch.end - _DISPLACEMENT_BYTES):
            if not _INNER_THUNK.fullmatch(reference.symbol):
                return ""
            beyond = reference.offset + _DISPLACEMENT_BYTES
            return f"{reference.symbol}{beyond:+#x}" if beyond else reference.symbol
        # A module's own thunks would not be patched, and hold a bare branch themselves.
        return "" if self._binary.is_module else self.thunks.get(branch.target, "")

    def fault(self, branch: Branch, thunk: str) -> str:
        if branch.kind is not Kind.DIRECT:
            return str(branch.kind.value)
        if thunk == _RETURN_THUNK:
            listed = branch.address in self._return_sites
            return "" if listed else "return missing from .return_sites, so never patched"
        if _INDIRECT_THUNK.fullmatch(thunk):
            return ""
        return f"branch into {thunk}, which PIBE does not wrap"

    def is_exempt(self, branch: Branch) -> bool:
        home = self._homes.get(branch.address)
        if branch.kind is Kind.INDIRECT_CALL and home is not None and self._is_paravirt(branch):
            return True
        address = branch.address if home is None else home
        return not self._binary.is_module and any(
            address in self._extent(each.symbol) for each in exemptions() if not each.is_pointer
        )

    def _is_paravirt(self, branch: Branch) -> bool:
        tables = [each.symbol for each in exemptions() if each.is_pointer]
        if reference := self._binary.relocations.get(branch.end - _DISPLACEMENT_BYTES):
            return reference.symbol in tables
        return any(branch.target in self._extent(table) for table in tables)

    def _extent(self, name: str) -> range:
        if name not in self._binary.symbols:
            return range(0)
        symbol = self._binary.symbols[name][0]
        return range(symbol.address, symbol.address + symbol.size)

    @cached_property
    def _homes(self) -> dict[int, int]:
        """Where each byte of an alternative, or of the code that one replaces, runs."""
        homes: dict[int, int] = {}
        for site, alternatives in patches.alternatives(self._binary).items():
            for size, replacement, _ in alternatives:
                homes |= {address: address for address in range(site, site + size)}
                homes |= {address: site + address - replacement.start for address in replacement}
        return homes

    def place(self, branch: Branch) -> str:
        address = self._homes.get(branch.address, branch.address)
        function = self._binary.function_at(address)
        return f"{function.name}+{address - function.address:#x}" if function else f"{address:#x}"
