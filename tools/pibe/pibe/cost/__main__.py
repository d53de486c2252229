# SPDX-License-Identifier: GPL-2.0
"""python -m pibe.cost check: start the laboratory's check of how accurate the estimate is."""

import argparse
import sys

from pibe_kbuild.dispatch import dispatch

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m pibe.cost")
    sys.exit(dispatch(parser, ["pibe.lab.cost.check"], None))
