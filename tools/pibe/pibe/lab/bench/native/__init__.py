# SPDX-License-Identifier: GPL-2.0
"""pibe bench --native: real time on the real CPU, from the kernel built as User-Mode Linux."""
