# SPDX-License-Identifier: GPL-2.0
"""Check the text of the running kernel. Boot has rewritten every branch that the build checked."""

from collections.abc import Mapping
from pathlib import Path

from pibe.image import thunk_list
from pibe.image.exemptions import exempt_code
from pibe.image.thunk_list import EntryKind, Sites
from pibe.support.errors import PibeError
from pibe.verify.branches import Branch, Kind, bare_kind_at, find_branches
from pibe.verify.findings import LVI, RETPOLINE, RETURN_RETPOLINE, Fault, Findings
from pibe.verify.kcore import LiveText
from pibe.verify.probes import parse_probes
from pibe.verify.switches import Switches
from pibe.verify.text import Ranges
from pibe.verify.thunks import Judge, Layout, Machine

# A thunk outside the thunks' text is taken to be at most this long. kallsyms has no sizes, and
# megabytes of padding may follow such a thunk.
_MAX_OUTLIER_BYTES = 64
_DEFENCES_OF = {
    Kind.RETURN: {RETURN_RETPOLINE, LVI},
    Kind.INDIRECT_CALL: {RETPOLINE, LVI},
    Kind.INDIRECT_JUMP: {RETPOLINE, LVI},
}


def check_text(
    debugfs: Path, status: Mapping[str, str], wanted: frozenset[str], findings: Findings
) -> None:
    found = check_copy(_copy_text(debugfs), status, wanted)
    if found.faults or found.doubts:
        # A site that was being patched as it was copied reads as anything.
        again = check_copy(_copy_text(debugfs), status, wanted)
        lasting = {*(fault.place for fault in again.faults), *again.doubts}
        found.faults = [fault for fault in found.faults if fault.place in lasting]
        found.doubts = [doubt for doubt in found.doubts if doubt in lasting]
    findings.faults += found.faults
    findings.doubts += found.doubts
    findings.checked += found.checked
    findings.not_checked.append("BPF programs that kallsyms does not list, such as seccomp filters")


def _copy_text(debugfs: Path) -> LiveText:
    probes = debugfs / "kprobes/list"
    return LiveText(parse_probes(probes.read_text(errors="replace")) if probes.exists() else ())


def check_copy(text: LiveText, status: Mapping[str, str], wanted: frozenset[str]) -> Findings:
    return _Checker(text, status, wanted).run()


def _machine(status: Mapping[str, str], layout: Layout) -> Machine:
    # The status is "none", "THUNK" or "THUNK, then THUNK".
    names = status.get("return-thunk", "").split(", then ")
    if names != ["none"] and not all(name in layout.addresses for name in names):
        raise PibeError(
            f"its status names a return thunk that is unknown here: {status.get('return-thunk')}; "
            "use the pibe that was installed into the kernel's tree"
        )
    of_cpus = {each.name for each in thunk_list.entries() if each.kind is EntryKind.CPU_RETURN}
    cpu_thunk = next((name for name in names if name in of_cpus), None)
    return Machine(cpu_thunk, checks_endbr=status.get("endbr-check") == "on")


class _Checker:
    def __init__(self, text: LiveText, status: Mapping[str, str], wanted: frozenset[str]) -> None:
        self._text = text
        self._wanted = wanted
        self._layout = layout = Layout(lambda name: _cut(text.extent_of(name)))
        self._judge = Judge(layout.copy_thunks(text), layout, _machine(status, layout), wanted)
        self._switches = Switches(text, layout, self._judge)
        self._exempt = Ranges(filter(None, map(text.extent_of, exempt_code())))
        self._found = Findings("")
        self._sites = 0

    def run(self) -> Findings:
        text, layout, found = self._text, self._layout, self._found
        for address in self._judge.open_entries():
            if flaw := self._judge.flaw_of(address):
                found.faults.append(Fault(f"it {flaw}", layout.entries[address].name))

        for branch in find_branches(text, text.starts, layout.thunks | layout.stubs | self._exempt):
            # The judge follows the thunks from their entries.
            if branch.address in layout.thunks:
                continue
            cause = self._flaw_of(branch)
            if not cause or text.is_template(branch.address):
                continue
            if branch.kind is Kind.INVALID:
                found.doubts.append(f"{text.place(branch.address)}: {cause}")
            else:
                found.faults.append(Fault(cause, text.place(branch.address)))

        if not self._sites:
            found.doubts.append("no branch of the text leads to a thunk")
        found.checked.append(
            f"the live text of vmlinux and of {text.module_count:,} modules, and the thunks "
            f"and {len(self._switches.stubs):,} switches behind its {self._sites:,} sites"
        )
        found.checked.append(f"{len(text.generated):,} BPF programs and tracers' trampolines")
        return found

    def _flaw_of(self, branch: Branch) -> str:
        is_exempt = branch.address in self._exempt
        if branch.kind is not Kind.DIRECT:
            return branch.kind.value if self._matters(branch.kind) and not is_exempt else ""
        # The stubs are followed from their sites.
        if branch.address in self._layout.stubs:
            return ""
        if branch.target in self._layout.thunks:
            self._sites += 1
            return self._flaw_of_thunked(branch, is_exempt=is_exempt)
        if branch.target in self._layout.stubs:
            self._sites += 1
            return self._switches.flaw_of(branch)
        kind = None if is_exempt else bare_kind_at(self._text, branch.target)
        return f"branch to a {kind.value} in exempt code" if kind and self._matters(kind) else ""

    def _matters(self, kind: Kind) -> bool:
        return kind is Kind.INVALID or bool(self._wanted & _DEFENCES_OF[kind])

    def _flaw_of_thunked(self, branch: Branch, *, is_exempt: bool) -> str:
        entry = self._layout.entry_of(branch, self._judge.open_to)
        if not entry or (entry.sites is Sites.PRIVATE and not is_exempt):
            return f"branch into {self._text.place(branch.target)}, where no site may enter"
        flaw = self._judge.flaw_of(branch.target)
        return f"its thunk, {entry.name}, {flaw}" if flaw else ""


def _cut(extent: range | None) -> range | None:
    return None if extent is None else extent[:_MAX_OUTLIER_BYTES]
