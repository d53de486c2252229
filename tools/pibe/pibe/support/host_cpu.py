# SPDX-License-Identifier: GPL-2.0
"""This machine's CPU, as /proc/cpuinfo describes it."""

import re
from pathlib import Path


def cpu_fields() -> dict[str, str]:
    return dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))


def describe_cpu() -> str:
    fields = cpu_fields()
    return f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']})"
