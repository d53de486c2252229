# SPDX-License-Identifier: GPL-2.0
"""Where the tests find the repository and their data."""

from pathlib import Path

REPOSITORY = Path(__file__).parents[4]
DATA = Path(__file__).parents[1] / "data"
