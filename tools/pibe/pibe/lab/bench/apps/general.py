# SPDX-License-Identifier: GPL-2.0
"""python -m pibe.bench.apps.general: train the general profile for defconfig.

None of the programs that "pibe bench --apps" measures takes part in this training, so they remain a
fair test of the profile.
"""

import argparse
import sys
from dataclasses import dataclass

from pibe.lab.building.builder import obtain
from pibe.lab.kernels.workspace import Kernel, Workspace
from pibe.lab.workloads import training, workload
from pibe.lab.workloads.apps import packages, session
from pibe.profiles import output
from pibe.support.progress import Steps
from pibe_kbuild.dispatch import run_command

_KERNEL = "defconfig-profile"

PACKAGES = {
    "apache2-utils": "usr/bin/ab",
    "e2fsprogs": "sbin/mke2fs",
    "libmemcached-tools": "usr/bin/memcslap",
    "lighttpd": "usr/sbin/lighttpd",
    "memcached": "usr/bin/memcached",
    "sqlite3": "usr/bin/sqlite3",
    "stress-ng": "usr/bin/stress-ng",
}


@dataclass(frozen=True)
class _Mix:
    """Jobs that share the CPU for a fixed time. Each is repeated, and none may fail."""

    name: str
    setup: str
    jobs: tuple[str, ...]
    microseconds: int = 300_000

    def script(self) -> str:
        start = "".join(
            f"(set +e; while {job}; do :; done >/tmp/job{number}.log 2>&1\n"
            f"tail /tmp/job{number}.log >>/tmp/failed) &\n"
            for number, job in enumerate(self.jobs)
        )
        return f"""
            {self.setup}
            {training.recorded(f"{start}usleep {self.microseconds}", self.name)}
            if cat /tmp/failed 2>/dev/null; then echo a job of {self.name} failed; exit 1; fi
            {session.STOP_PROCESSES}
        """


def _stress(stressors: str, options: str = "") -> str:
    """Return a command that runs one worker of each of these stressors of stress-ng.

    Name none that takes a real-time priority, as "mutex" does. It would starve the other jobs.
    """
    return f"stress-ng {' '.join(f'--{name} 1' for name in stressors.split())} {options}"


_FILE_JOBS = (
    _stress("hdd dentry dir rename seek flock utime", "--hdd-bytes 4M --seek-size 4M"),
    "cp -a tree copy && find copy -type f | xargs cat >all && ls -lR copy && rm -r copy",
    "tar -cf tree.tar tree && mkdir out && tar -xf tree.tar -C out && sync && rm -r out",
    "sqlite3 db 'create table if not exists t(v); insert into t values(randomblob(9000))'",
)
_TREE = "mkdir tree; for n in $(seq 40); do head -c $((n * n * 30)) /bin/busybox >tree/$n; done"

_MIXES = (
    _Mix("tmpfs", f"mkdir /tmp/files; cd /tmp/files; {_TREE}", _FILE_JOBS),
    _Mix(
        "ext4",
        f"""
        truncate -s 64M /tmp/disk
        /sbin/mke2fs -q -t ext4 -b 4096 /tmp/disk
        mkdir /mnt; mount -t ext4 -o loop /tmp/disk /mnt; cd /mnt; {_TREE}
        """,
        _FILE_JOBS,
    ),
    _Mix(
        "servers",
        """
        cd /tmp/files
        lighttpd -f /etc/lighttpd.conf
        memcached -d -u nobody -l 127.0.0.1 -t 2
        httpd -p 127.0.0.1:8080
        sleep 1
        """,
        (
            "ab -q -k -c 20 -n 5000 http://127.0.0.1:80/tree/5",
            "ab -q -k -c 4 -n 5000 http://[::1]:80/tree/40",
            "ab -q -c 8 -n 5000 http://127.0.0.1:80/tree/12",
            "memcslap --servers=127.0.0.1 --concurrency=4 --execute-number=200 --test=get",
            "wget -q -O /dev/null http://127.0.0.1:8080/tree/20",
        ),
        microseconds=500_000,
    ),
    _Mix(
        "sockets",
        "cd /tmp",
        (
            _stress("sock epoll udp sockfd sendfile poll pipe splice", "--epoll-domain ipv4"),
            _stress("sock udp", "--sock-domain ipv6 --sock-port 9000 --udp-domain ipv6")
            + " --udp-port 9100",
        ),
    ),
    _Mix(
        "tasks",
        "cd /tmp",
        (
            _stress("fork pthread futex switch yield sem msg eventfd", "--pthread-max 16"),
            _stress("mmap fault brk malloc", "--mmap-bytes 4M --malloc-max 256"),
            "sh -c 'ps | sort | /bin/wc -l; cat /proc/meminfo /proc/stat'",
        ),
    ),
)


def train(kernel: Kernel) -> bytes:
    """Return a profile in which the driver and each mix have the same weight."""
    driver = training.recorded(workload.driver_command(training.SUITES), "driver")
    script = "\n".join([session.SET_PATH, driver, *(mix.script() for mix in _MIXES)])
    programs = session.root_file_system(packages.unpacked(list(PACKAGES)), PACKAGES.values())
    files = {**programs, **workload.guest_programs()}
    return training.merged(workload.run_workload(kernel, script, files=files).files)


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m pibe.bench.apps.general",
        description=f"Build {_KERNEL} under $PIBE_BUILD (default: build), and record the "
        "general profile on it.",
    )
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="gzip if FILE.gz")
    parser.add_argument("--no-build", action="store_true", help="use the kernel as it is")
    args = parser.parse_args()
    output.check_writable(args.output)
    with Steps() as steps:
        workspace = Workspace.from_environment()
        kernel = obtain([_KERNEL], workspace, steps, as_they_are=args.no_build)[_KERNEL]
        with steps.step(f"Training on {_KERNEL}"):
            output.write(args.output, train(kernel))
    return 0


if __name__ == "__main__":
    sys.exit(run_command(main))
