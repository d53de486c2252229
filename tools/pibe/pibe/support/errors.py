# SPDX-License-Identifier: GPL-2.0
"""The exception for failures that users can put right. The kernel build's code raises it too."""

from pibe_kbuild.errors import PibeError

__all__ = ["PibeError"]
