# SPDX-License-Identifier: GPL-2.0
"""Check the running kernel: first what it says of itself, and then its text."""

from collections.abc import Mapping
from pathlib import Path

from pibe.image.thunk_list import PIBE_RETURN_THUNK
from pibe.support.errors import PibeError
from pibe.support.paths import KALLSYMS
from pibe.verify.findings import DEFENCES, UNGUARDED, Fault, Findings

_UNHARDENED = "it was built without CONFIG_PIBE_HARDEN"


def parse_status(text: str) -> dict[str, str]:
    return dict(line.partition(": ")[::2] for line in text.splitlines())


def status_faults(status: Mapping[str, str], wanted: frozenset[str]) -> list[str]:
    faults = [
        f"{name} is {status.get(name, 'missing from its status')}"
        for name in DEFENCES
        if name in wanted and status.get(name) != "on"
    ]
    if status.get("modules", "").startswith("UNPROTECTED"):
        faults.append("it has loaded an unchecked module; see the kernel log, and reboot")
    if status.get("policy", "").startswith("paper"):
        faults.append(UNGUARDED)
    return faults


def check_running(
    debugfs: Path, wanted: frozenset[str], findings: Findings, *, status_only: bool
) -> None:
    path = debugfs / "pibe/status"
    try:
        status = parse_status(path.read_text(errors="replace"))
    except OSError as error:
        if _lacks_thunk():
            findings.faults.append(Fault(_UNHARDENED))
            return
        raise PibeError(
            f"cannot read {path}: {error.strerror}; that needs root, "
            "debugfs mounted there or at --debugfs, and no lockdown"
        ) from None

    findings.faults += map(Fault, status_faults(status, wanted))
    findings.checked.append(f"{path}, with profile {status.get('profile', 'none')}")
    if status_only or findings.faults:
        findings.not_checked.append("its text")
        return

    from pibe.verify.live import check_text

    check_text(debugfs, status, wanted, findings)


def _lacks_thunk() -> bool:
    """Does kallsyms show a kernel without PIBE's thunk? Anyone may read the names."""
    names = KALLSYMS.read_bytes() if KALLSYMS.exists() else b""
    return b" _stext\n" in names and f" {PIBE_RETURN_THUNK}\n".encode() not in names
