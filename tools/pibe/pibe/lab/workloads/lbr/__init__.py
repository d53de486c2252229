# SPDX-License-Identifier: GPL-2.0
"""Emulated last branch records (LBR), for sampling a kernel without hardware that has them.

A QEMU plugin follows the branches that a guest takes. At a fixed period it saves the latest 32,
which is called a window.
"""
