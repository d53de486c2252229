# SPDX-License-Identifier: GPL-2.0
"""Measure how accurate profiles from branch records are, and how long importing them takes."""
