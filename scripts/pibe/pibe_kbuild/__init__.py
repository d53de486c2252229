# SPDX-License-Identifier: GPL-2.0
"""What a kernel build needs from Python: the standard library of 3.9 or later, and no more."""
