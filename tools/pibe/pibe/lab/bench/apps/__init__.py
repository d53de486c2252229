# SPDX-License-Identifier: GPL-2.0
"""pibe bench --apps: count what kernels execute for real programs."""
