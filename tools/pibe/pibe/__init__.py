# SPDX-License-Identifier: GPL-2.0
"""The pibe command."""

__version__ = "0.1.0"
