# SPDX-License-Identifier: GPL-2.0
"""Count the branches that a kernel executes in a short benchmark run, and read the counts."""

from collections import Counter

from pibe.lab.bench.counting import count
from pibe.lab.bench.image import Image


def count_briefly(kernel, suites, cpu="max", cmdline="", divisor=20, **options):
    # Calibrating the APIC timer takes the emulator several times as long as all the rest.
    cmdline = f"noapictimer {cmdline}"
    return count(kernel, suites, cpu=cpu, cmdline=cmdline, divisor=divisor, **options)


def every_test(measurement):
    return {name: counts for suite in measurement.values() for name, counts in suite.items()}


def bare_places(kernel, measurement):
    bare = sum((counts.bare for counts in every_test(measurement).values()), Counter())
    return Image(kernel.vmlinux).describe(list(bare))
