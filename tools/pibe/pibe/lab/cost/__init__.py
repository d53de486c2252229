# SPDX-License-Identifier: GPL-2.0
"""The parts of "pibe cost" that need the laboratory's kernels."""
