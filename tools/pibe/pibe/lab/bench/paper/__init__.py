# SPDX-License-Identifier: GPL-2.0
"""pibe bench --paper: section 8 of Duta et al., ASPLOS 2021, on this kernel and compiler."""
