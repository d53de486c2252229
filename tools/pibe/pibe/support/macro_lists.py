# SPDX-License-Identifier: GPL-2.0
"""Read the lists that the kernel's side keeps in headers, as one use of a macro to a line."""

import csv
import re
from functools import cache

from pibe.support.paths import OVERLAY


@cache
def uses_of(macro: str, header: str) -> list[list[str]]:
    """Return the arguments of each use, without their quotes."""
    lines = re.findall(rf"^{macro}\((.*)\)$", (OVERLAY / header).read_text(), re.MULTILINE)
    return list(csv.reader(lines, skipinitialspace=True))
