# SPDX-License-Identifier: GPL-2.0
"""Bring kernels up to date, together with the profiles that they are optimised with."""
