# SPDX-License-Identifier: GPL-2.0
"""Tests that need no kernel. They work on small files, tiny programs and stand-ins.

A file lies in the folder of its main need, so a few tests here do use a kernel. Those carry the
marker "kernel", and `pytest -m "not kernel"` leaves them out.
"""
