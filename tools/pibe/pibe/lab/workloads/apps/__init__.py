# SPDX-License-Identifier: GPL-2.0
"""Real programs from Debian's packages, and the scripts that run them in a guest."""
