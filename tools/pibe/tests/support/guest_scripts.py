# SPDX-License-Identifier: GPL-2.0
"""Pieces of shell script that several test files run in guests, and their constants."""

VULNERABILITIES = "grep -r . /sys/devices/system/cpu/vulnerabilities | sort >/out/vulnerabilities\n"
# The benchmark's driver checks the result of each system call, so this tests the kernel too.
EVERY_SUITE = "driver 200 lmbench lmbench-unseen general held-out >/out/driver\n"
# KASAN and lockdep slow the emulated kernel tenfold.
TIMEOUT = 1200

TRACEFS = "/sys/kernel/tracing"

# On each CPU, dd reads and writes CALLS blocks of that CPU's size.
CALLS = 200
BLOCK_SIZES = [37, 41]
COPY = f"""
copy() {{ taskset -c $1 dd if=/dev/zero of=/dev/null bs=$2 count={CALLS} status=none; }}
copy 0 {BLOCK_SIZES[0]} &
copy 1 {BLOCK_SIZES[1]}
wait $!
"""
