# SPDX-License-Identifier: GPL-2.0
"""Helpers that any other layer may use. They import nothing else from this package."""
