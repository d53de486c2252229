# SPDX-License-Identifier: GPL-2.0
"""No emulator has branch records, so these are cut from the branches that a guest executes."""
