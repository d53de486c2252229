# SPDX-License-Identifier: GPL-2.0
"""The laboratory, which builds kernels, boots them in guests and measures PIBE on them.

Its parts are layers, and each imports only the earlier ones. guest.py boots a kernel under QEMU.
kernels/ says what each kernel is made of, and runs Kbuild for one. workloads/ holds the work that
runs on a kernel. building/ brings kernels and their profiles up to date. bench/ measures and
reports. demo.py and cost/ are commands on top of those.
"""
