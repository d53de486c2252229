#!/bin/busybox sh
# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=dash
#
# The first process of a guest. The kernel logs to ttyS0, /script writes to
# ttyS1, and the report goes to ttyS2.

set -e
[ $$ = 1 ]
/bin/busybox --install -s /bin
export PATH=/bin

mkdir -p /dev /proc /sys /tmp /out
mount -t devtmpfs devtmpfs /dev
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t tmpfs tmpfs /tmp
if [ -d /sys/kernel/debug ]; then
	mount -t debugfs debugfs /sys/kernel/debug
fi
ifconfig lo up
stty -F /dev/ttyS1 raw -echo 115200
stty -F /dev/ttyS2 raw -echo 115200

status=0
sh -e /script </dev/null >/dev/ttyS1 2>&1 || status=$?
echo "$status" >/status

# Setting up a serial port waits until it has drained, and so does closing it.
stty -F /dev/ttyS1 raw
tar -c -C / status out | gzip -1 >/dev/ttyS2
reboot -f
