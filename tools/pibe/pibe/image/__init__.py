# SPDX-License-Identifier: GPL-2.0
"""Read a built kernel or module: its ELF file, its instructions and its thunks."""
