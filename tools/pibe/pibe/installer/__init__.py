# SPDX-License-Identifier: GPL-2.0
"""The parts of pibe install: `plan` decides and writes nothing, `transaction` carries it out."""
