# SPDX-License-Identifier: GPL-2.0
"""python -m pibe.bench.semantic: print the figures, from kernels that are already built."""

from statistics import fmean

from pibe.lab.bench.semantic import instance_bound, search_bound, thunks_per_filter
from pibe.lab.kernels.workspace import Workspace


def _print_bound(kind: str, shares: dict[str, float]) -> None:
    most = max(shares, key=shares.__getitem__)
    print(f"{kind}: {fmean(shares.values()):.1%} of the instructions; {shares[most]:.1%} in {most}")


kernel = Workspace.from_environment().existing_kernel
_print_bound("search", search_bound(kernel("jumpswitch")))
_print_bound("instance", instance_bound(kernel("call-switches")))
for name in ("tracing", "tracing-jumpswitch"):
    print(f"registration: {thunks_per_filter(kernel(name)):.2f} thunks per filter on {name}")
