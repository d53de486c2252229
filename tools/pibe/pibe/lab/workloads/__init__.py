# SPDX-License-Identifier: GPL-2.0
"""The work that runs on a finished kernel, either to be measured or to train a profile."""
