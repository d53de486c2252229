# SPDX-License-Identifier: GPL-2.0
"""What the laboratory's kernels are made of, where they are kept, and how to run Kbuild.

The package pibe.lab.building decides which kernels to build, and trains their profiles.
"""
