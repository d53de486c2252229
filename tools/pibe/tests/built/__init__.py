# SPDX-License-Identifier: GPL-2.0
"""Tests that need a kernel build: its vmlinux, its object tree, its plugin or its objtool."""
