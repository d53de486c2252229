# SPDX-License-Identifier: GPL-2.0
"""The pibe command."""

import sys

__version__ = "0.1.0"

# The laboratory's programs are run without "lab" in their names, as in "-m pibe.bench.lbr".
# sys.argv[0] is "-m" only while Python looks for such a program, so no import gains a second name.
if sys.argv[:1] == ["-m"]:
    __path__.append(f"{__path__[0]}/lab")
