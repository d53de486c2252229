# SPDX-License-Identifier: GPL-2.0
"""Helpers for tests that start real processes and wait for them."""

import sys
import time

PIBE = [sys.executable, "-m", "pibe"]


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()
