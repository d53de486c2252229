# SPDX-License-Identifier: GPL-2.0
"""The pibe command.

The package is built in layers, and each imports only from those below it. From the top, they are
cli.py, the laboratory in lab/, the user's commands, sampling/, profiles/, image/ and support/.
pyproject.toml has the exact list, which "make lint" enforces.
"""

import sys

__version__ = "0.1.0"

# The laboratory's programs are run without "lab" in their names, as in "-m pibe.bench.lbr".
# sys.argv[0] is "-m" only while Python looks for such a program, so no import gains a second name.
if sys.argv[:1] == ["-m"]:
    __path__.append(f"{__path__[0]}/lab")
