# SPDX-License-Identifier: GPL-2.0
"""pibe bench --kvm and --running: the LMBench operations, timed on a real CPU from user space."""
