# SPDX-License-Identifier: GPL-2.0
"""A host of containers in which two different kernels do exactly the same work.

The kernels execute different numbers of instructions, so time must decide nothing. The guest's CPU
has no TSC, which makes every clock stand still between timer ticks, and data/count_calls.c runs
each step of its workload between two ticks.
"""

from pibe.lab import guest
from pibe.lab.workloads import containers, workload
from support.guest_scripts import TRACEFS
from support.paths import DATA

# With slabs this large, an allocation seldom depends on what was allocated before it. Without a TSC
# the kernel would calibrate its delay loop slowly, unless lpj= gives the result.
_CMDLINE = "nokaslr norandmaps slab_min_order=5 slab_max_order=5 lpj=4000000"

_START_CONTAINERS = f"""
{containers.SETUP}
for name in client server; do ln -s /proc/$(cat /containers/$name/pid) /$name; done
echo 0 >/sys/fs/cgroup/client/cgroup.procs
sleep {workload.IDLE_SECONDS}
"""


def run(kernel, script, *, early="", cmdline="", files=None):
    """Run `script` in tracefs, and return the text of each file that it leaves in /out.

    The script `early` runs before any module is loaded.
    """
    tracefs = f"mount -t tracefs tracefs {TRACEFS}; cd {TRACEFS}"
    result = guest.boot(
        kernel.image,
        "\n".join([tracefs, early, _START_CONTAINERS, script]),
        files=containers.files(kernel) | programs() | (files or {}),
        cpu="max,-tsc",
        memory=1024,
        cmdline=f"{_CMDLINE} {cmdline}",
        reproducible=True,
        timeout=3600,
    )
    return {name: content.decode() for name, content in result.check().files.items()}


def programs():
    shared = ("-static", workload.SOURCES / "driver/fixtures.c", "-lbpf", "-lelf", "-lz")
    return {
        "bin/count_calls": workload.compile_c(
            DATA / "count_calls.c", DATA / "call_steps.c", *shared
        ),
        "bin/observe": DATA / "observe.sh",
        "bin/with_probe": workload.compile_c(DATA / "with_probe.c", *shared),
    }
