# SPDX-License-Identifier: GPL-2.0
"""The error that users see, shared with the kernel build's half of the code."""

from pibe_kbuild.errors import PibeError

__all__ = ["PibeError"]
