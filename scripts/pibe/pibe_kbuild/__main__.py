# SPDX-License-Identifier: GPL-2.0
"""Kbuild runs this as: PYTHONPATH=scripts/pibe python3 -B -m pibe_kbuild SUBCOMMAND ..."""

import argparse
import sys

from pibe_kbuild.dispatch import dispatch

SUBCOMMANDS = ("pibe_kbuild.configure", "pibe_kbuild.prepare", "pibe_kbuild.summary")

sys.exit(dispatch(argparse.ArgumentParser(prog="pibe_kbuild"), SUBCOMMANDS, sys.argv[1:]))
