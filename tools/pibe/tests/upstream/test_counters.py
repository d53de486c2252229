# SPDX-License-Identifier: GPL-2.0
"""Test that the counters can be read while modules and CPUs come and go.

The selftest counts_test reads them only between such changes.
"""

import pytest

from pibe_kbuild.profile import parse_profile

pytestmark = pytest.mark.upstream

READS = 4
PAIRS = 100
SCRIPT = f"""
cd /sys/kernel/debug
reload() {{
    insmod /modules/pibe_selftest.ko
    echo {PAIRS} >pibe_selftest/run_pairs
    rmmod pibe_selftest
}}
replug() {{
    echo 0 >/sys/devices/system/cpu/cpu1/online
    echo 1 >/sys/devices/system/cpu/cpu1/online
}}
repeat() {{
    until [ -e /tmp/stop ]; do $1; echo >>/out/$1; done
}}
save() {{
    grep -E '^#|call_pair|native_cpu_disable' pibe/edges | grep -v '^# edges' >/out/$1
}}

echo 1 >pibe/enable
repeat reload & reloader=$!
repeat replug & replugger=$!
for read in $(seq {READS}); do
    # Neither loop may starve, or the reads would race with nothing.
    until [ $(cat /out/reload | wc -l) -ge $read -a $(cat /out/replug | wc -l) -ge $read ]; do
        kill -0 $reloader $replugger
        sleep 0.1
    done 2>/dev/null
    save $read
done
touch /tmp/stop
wait $reloader
wait $replugger
save last
"""


def test_counts_stay_exact_under_reloads_and_hotplug(boot):
    files = boot("profile", SCRIPT, cpus=2, timeout=900).check().files
    names = [*map(str, range(1, READS + 1)), "last"]
    snapshots = [parse_profile(files[name], name) for name in names]

    for callee, total in {
        ":direct_target": PAIRS * len(files["reload"]),
        ":indirect_target": PAIRS * len(files["reload"]),
        ":native_cpu_disable": len(files["replug"]),
    }.items():
        counts = [
            sum(count for edge, count in snapshot.counts.items() if edge.callee.endswith(callee))
            for snapshot in snapshots
        ]
        print(callee, counts)
        assert counts == sorted(counts), f"calls to {callee} were lost, or counted twice"
        assert 0 < counts[0] < counts[-1] == total
