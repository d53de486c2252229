# SPDX-License-Identifier: GPL-2.0
"""The kernels of the demo, the benchmarks and the tests, and how they are built."""
