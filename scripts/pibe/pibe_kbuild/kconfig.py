# SPDX-License-Identifier: GPL-2.0
"""Read and write a kernel's .config."""

from __future__ import annotations

import re

_OPTION = re.compile(r"^(?:# )?(CONFIG_\w+)(?:=(.*)| is not set)$", re.MULTILINE)


def parse_config(text: str) -> dict[str, str]:
    """Return each option's value as written, or "n" if it is not set."""
    return {name: value or "n" for name, value in _OPTION.findall(text)}


def format_config(options: dict[str, str]) -> str:
    return "".join(f"{name}={value}\n" for name, value in options.items())
