#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
#
# Attach and detach in several ways at once, while the kernel is under load and
# a module comes and goes. Run this in tracefs.
#
# Each line of /plan/WAY is one turn of that way. /out/WAY gets a line for each
# turn that has ended, and /out/failed one for each job that has failed.

set -e
# shellcheck source=/dev/null
. /live-patches.sh

toggle_event() {
	echo 1 >"events/$1/enable"
	echo 0 >"events/$1/enable"
}

# Linux refuses to enable a kprobe whose module is unloaded at that very moment.
toggle_module_event() {
	await "echo 1 2>/dev/null >events/$1/enable"
	echo 0 >"events/$1/enable"
}

by_ftrace() {
	cat "/tmp/entries/$1" >instances/churn/set_ftrace_filter
	echo function >instances/churn/current_tracer
	echo nop >instances/churn/current_tracer
}

by_fentry() {
	with_probe fentry "$1" true
}

# Every other patch is reverted in the middle of its transition.
by_patch() {
	start_patch "$@"
	[ $((turn % 2)) = 0 ] || await '! in_transition'
	revert_patch
}

follow_plan() {
	turn=0
	while read -r line; do
		# shellcheck disable=SC2086
		$line
		turn=$((turn + 1))
		echo $turn
	done <"/plan/$1" >"/out/$1"
}

use_module() {
	insmod /overlay.ko
	rm -rf /tmp/upper /tmp/work
	mkdir -p /tmp/upper /tmp/work /tmp/merged
	mount -t overlay overlay -o lowerdir=/plan,upperdir=/tmp/upper,workdir=/tmp/work /tmp/merged
	touch /tmp/merged/*
	diff -r /plan /tmp/merged
	umount /tmp/merged
	await 'rmmod overlay 2>/dev/null'
}

# The driver pauses after each of its tests, and this does not.
use_pipe() {
	dd if=/bin/hello bs=512 status=none | cmp - /bin/hello
}

repeat() {
	name=$1
	shift
	until [ -e /tmp/finished ]; do
		"$@" >/dev/null
		echo >>"/out/$name"
	done
}

job() {
	(
		trap '[ $? = 0 ] || echo "$*" >>/out/failed' EXIT
		"$@"
	) &
}

# Or each event would also attach to the scheduler's tracepoints, which is slow.
echo 0 >options/record-cmd
mkdir instances/churn
job repeat driver driver 200 lmbench general held-out
job repeat pipe use_pipe
job repeat modules use_module
attachers=
for plan in /plan/*; do
	job follow_plan "${plan##*/}"
	attachers="$attachers $!"
done
# shellcheck disable=SC2086
wait $attachers
touch /tmp/finished
wait
