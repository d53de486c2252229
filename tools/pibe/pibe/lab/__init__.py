# SPDX-License-Identifier: GPL-2.0
"""The laboratory, which builds kernels, boots them in guests and measures PIBE on them."""
