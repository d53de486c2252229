# SPDX-License-Identifier: GPL-2.0
"""Tests of the laboratory itself: the kernel builder, the guests and the benchmarks."""
