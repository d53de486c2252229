# SPDX-License-Identifier: GPL-2.0
"""Read and write saved profiles, and the commands that merge, show, compare and convert them."""
