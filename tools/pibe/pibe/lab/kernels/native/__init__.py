# SPDX-License-Identifier: GPL-2.0
"""The code that turns User-Mode Linux into the benchmark of `pibe bench --native`."""
