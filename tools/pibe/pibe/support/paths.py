# SPDX-License-Identifier: GPL-2.0
"""Where the files are that several commands need."""

import os
from pathlib import Path

# The files that "pibe install" copies into a kernel tree. In an editable install, this directory
# holds symbolic links into the repository. In a wheel it holds the files themselves.
OVERLAY = Path(__file__).parent.parent / "overlay"

KALLSYMS = Path("/proc/kallsyms")


def build_root() -> Path:
    """Return the directory in which the demo and the benchmarks build their kernels."""
    return Path(os.environ.get("PIBE_BUILD") or "build").absolute()
