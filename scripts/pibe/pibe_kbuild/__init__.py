# SPDX-License-Identifier: GPL-2.0
"""The Python code that a kernel build runs: it checks the profile and sets the options.

It is copied into the kernel tree, so it uses only the standard library of Python 3.9.
"""
