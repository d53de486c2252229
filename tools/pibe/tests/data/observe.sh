#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
#
# Report on the tracer that is attached, in lines of "WHAT NUMBER...". Run this
# in tracefs.
#
#   observe count buffer|bpf   the calls that it sees in each step of the workload
#   observe tally              the calls of each function in the whole workload
#   observe failures           how many calls of stat() and sendmsg() fail with EXDEV
#
# A further argument names the step before which the workload stops.
#
# Each does so $REPEATS times, and then lists the functions whose gates are
# open, as "during NAME". "observe gates WHEN" does only that, as "WHEN NAME".

set -e
attached=/sys/kernel/debug/pibe/attached

# Only PIBE has the file. Testing for it would need stat(), which may be failing.
gates() {
	sed "s/ .*//; s/^/$1 /" $attached 2>/dev/null || true
}

count() {
	counter=$1
	shift
	count_calls "$counter" 3 "$@"
}

# The argument is "" to add the triggers, or "!" to remove them.
triggers() {
	echo "$1traceon" >>events/syscalls/sys_enter_getpgrp/trigger
	echo "$1traceoff" >>events/syscalls/sys_enter_getsid/trigger
}

tally() {
	echo tally
	echo 0 >options/context-info
	echo 0 >options/print-parent
	echo 0 >tracing_on
	triggers ''
	for _ in 1 2 3; do
		echo >trace
		count_calls mark 1 "$@" >/dev/null
		grep -qx 'overrun: 0' per_cpu/cpu0/stats
		awk '!/^#/ { calls[$1]++ } END { for (name in calls) print name, calls[name] }' trace
	done
	triggers '!'
	echo 1 >tracing_on
}

failures() {
	errors=$(stat / /tmp /client/root/etc 2>&1 || true; /bin/ip link set lo up 2>&1) || true
	echo "failures $(echo "$errors" | grep -c cross-device)"
}

if [ "$1" = gates ]; then
	"$@"
else
	"$@"
	for _ in $(seq 2 "$REPEATS"); do
		# A file that stays behind shifts the state of the allocators.
		mktemp >/dev/null
		"$@"
	done
	gates during
fi
