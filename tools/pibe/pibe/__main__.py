# SPDX-License-Identifier: GPL-2.0
"""Run the command as python3 -m pibe."""

import sys

from pibe.cli import main

sys.exit(main())
