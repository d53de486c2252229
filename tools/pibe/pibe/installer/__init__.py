# SPDX-License-Identifier: GPL-2.0
"""The parts of "pibe install".

It copies PIBE's files into a kernel tree, and adds hooks: a few lines in stock files. plan.py
decides what must change and writes nothing, and transaction.py carries that out.
"""
