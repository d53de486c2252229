# SPDX-License-Identifier: GPL-2.0
"""Tests that boot a kernel in QEMU, and check what it does while it runs."""
