# SPDX-License-Identifier: GPL-2.0
"""Print the summary that ends "make pibe-optimize", from the plugin's and objtool's reports."""

from __future__ import annotations

import argparse
from pathlib import Path

from pibe_kbuild.errors import PibeError
from pibe_kbuild.kconfig import parse_config

_DEFENCES = {
    "CONFIG_PIBE_RETPOLINE": "retpolines",
    "CONFIG_PIBE_RETURN_RETPOLINE": "return retpolines",
    "CONFIG_PIBE_LVI": "LVI fences",
}


def _read_rows(target: Path, suffix: str) -> list[list[str]]:
    path = target.with_name(f".{target.name}.{suffix}")
    if not path.exists():
        raise PibeError(f"{path} is missing; remove {target} and build again")
    # objtool --stats has lines of its own too, without tabs.
    return [line.split("\t") for line in path.read_text().splitlines() if "\t" in line]


def _share(part: float, whole: float) -> str:
    return f"{part / whole if whole else 0:.1%}"


def _describe_text(n: dict[str, float]) -> str:
    # There is no unoptimised link to measure, so scale by the plugin's estimates.
    before = n["text-bytes"] * n["estimated-bytes-before"] / n["estimated-bytes-after"]
    after = n["text-bytes"] + n.get("switch-bytes", 0)
    return f"{after / before - 1:+.0%} (estimated), to {after / 1024:,.0f} KiB"


def summarize(target: Path, config: dict[str, str]) -> str:
    rows = [*_read_rows(target, "pibe-plan"), *_read_rows(target, "pibe-check")]
    n = {row[0]: float(row[1]) for row in rows if row[0] != "exempt"}
    exempt = [row[1:] for row in rows if row[0] == "exempt"]
    defences = [name for option, name in _DEFENCES.items() if config.get(option) == "y"]

    matched = _share(n["weight-matched"], n["weight"])
    if elsewhere := n["weight"] - n["weight-in-link"]:
        matched += f" ({_share(elsewhere, n['weight'])} is in files outside vmlinux)"
    lines = {
        "profile weight matched": matched,
        "branches eliminated": f"{n['inlined']:,.0f} calls inlined with their returns"
        f" ({_share(n['inlined-weight'], n['weight-matched'])} of the weight),"
        f" {n['promoted']:,.0f} indirect targets promoted",
        "branches switched": f"{n.get('return-arms', 0):,.0f} return targets,"
        f" {n.get('call-arms', 0):,.0f} call targets",
        "text growth": _describe_text(n),
        "branches protected": f"{n['thunked-returns']:,.0f} returns,"
        f" {n['thunked-calls']:,.0f} indirect calls, {n['thunked-jumps']:,.0f} indirect jumps",
        "defences": ", ".join(defences) or "NONE: all three are off in .config",
        "exemptions": f"{sum(int(uses) for uses, *_ in exempt)} branches in {len(exempt)} symbols,"
        " listed in arch/x86/pibe/exemptions.h",
    }
    if config.get("CONFIG_PIBE_POLICY_PAPER") == "y":
        lines["policy"] = "paper: UNGUARDED, for comparison only"
    return "\n".join(["PIBE summary for vmlinux", *(f"  {k:<24}{v}" for k, v in lines.items())])


def run(args: argparse.Namespace) -> int:
    print(summarize(args.target, parse_config(args.config.read_text())))
    return 0


def add_parser(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = subparsers.add_parser("summary", help="say what an optimising link did")
    parser.add_argument("target", metavar="VMLINUX.O", type=Path)
    parser.add_argument("--config", metavar="FILE", type=Path, required=True)
    parser.set_defaults(run=run)
