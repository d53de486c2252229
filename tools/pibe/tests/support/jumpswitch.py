# SPDX-License-Identifier: GPL-2.0
"""Paths and shell functions for guests whose kernel learns its switches while it runs."""

from support.selftests import PIBE

JUMPSWITCH = f"{PIBE}/jumpswitch"
SELFTEST = "/sys/kernel/debug/pibe_selftest"
TIMEOUT = 2400

HELPERS = f"""
work() {{ sed -n 's/^jumpswitch-work: //p' {PIBE}/status; }}
epochs() {{ work | cut -d' ' -f1; }}
patches() {{ work | cut -d' ' -f3; }}
# for_epochs N COMMAND: repeat COMMAND through N whole epochs.
for_epochs() {{
    last=$(($(epochs) + $1 + 1))
    while [ "$(epochs)" -lt $last ]; do eval "$2"; done
}}
COPY='dd if=/dev/zero of=/dev/null bs=1 count=3000 status=none'
"""
