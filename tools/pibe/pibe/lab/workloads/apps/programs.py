# SPDX-License-Identifier: GPL-2.0
"""The real programs, and the work that each is given in the guest.

The work is measured in a window: a fixed number of calls that the program's client makes to one
function of the C library. guest/window.c marks its start and its end for the counter.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Test:
    """One window of a program's work."""

    name: str
    client: str
    """The command that makes the work. It must outlast the window, and is killed after it."""
    call: str
    """The function of the C library by which the client's work is measured."""
    units: int
    """How many units of work, such as requests, the window holds."""
    calls_per_unit: int = 1
    forks: int = 0
    """Calls are ignored until the client has forked this many times."""


@dataclass(frozen=True)
class Program:
    """A program, with the Debian packages that it comes from and the script that sets it up."""

    name: str
    unit: str
    packages: tuple[str, ...]
    files: tuple[str, ...]
    """Patterns for what the guest needs from the packages, other than libraries."""
    setup: str
    tests: tuple[Test, ...]
    check: str = ""
    """A script that fails unless the work was done properly."""
    measured_scale: int = 1
    """A measured window is this many times longer, to even out the scheduler's choices."""
    first_lines: Mapping[str, int] = field(default_factory=dict)
    """Large files of which the guest needs only the start, with the number of lines to keep."""
    preload: tuple[str, ...] = ()
    """Further files in guest/ to compile into the library that is preloaded into the clients."""


_PAGE = "mkdir /tmp/www && echo 123 >/tmp/www/index.html"
_WRK = (Test("get", "wrk -t1 -c100 -d1h http://127.0.0.1:80/index.html", "write", 1000),)
_ALL_SERVED = """awk '$9 != 200 { print; exit 1 } END { if (!NR) exit 1 }' /tmp/access.log"""

_NGINX = Program(
    "nginx",
    "request",
    packages=("nginx", "wrk"),
    files=("usr/sbin/nginx", "usr/bin/wrk"),
    setup=f"{_PAGE}; mkdir -p /var/lib/nginx; nginx -e stderr -c /etc/nginx.conf",
    tests=_WRK,
    check=_ALL_SERVED,
)

_APACHE = Program(
    "apache",
    "request",
    packages=("apache2-bin", "wrk"),
    files=(
        "usr/sbin/apache2",
        "usr/lib/apache2/modules/mod_mpm_event.so",
        "usr/lib/apache2/modules/mod_authz_core.so",
        "usr/bin/wrk",
    ),
    setup=f"{_PAGE}; apache2 -f /etc/apache2.conf",
    tests=_WRK,
    check=_ALL_SERVED,
    measured_scale=8,
)

_REDIS = Program(
    "redis",
    "request",
    packages=("redis-server", "redis-tools"),
    files=("usr/bin/redis-server", "usr/bin/redis-benchmark", "usr/bin/redis-cli"),
    setup="redis-server --bind 127.0.0.1 --save '' --daemonize yes --pidfile /tmp/redis.pid",
    tests=tuple(
        Test(command, f"redis-benchmark -q -t {command} -r 1000 -n 1000000", "send", 1000)
        for command in ("set", "get")
    ),
    check='test "$(redis-cli dbsize)" -gt 0',
)

_DBENCH_LOAD = "usr/share/dbench/client.txt"
_DBENCH = Program(
    "dbench",
    "operation",
    packages=("dbench",),
    files=("usr/bin/dbench",),
    setup="",
    tests=(Test("client", f'dbench -c /{_DBENCH_LOAD} -D "$(mktemp -d)" 1', "fgets", 5000),),
    first_lines={_DBENCH_LOAD: 30_000},
    preload=("sysv.c",),
)

_FILEIO = "sysbench fileio --file-total-size=8M --rand-seed=1"
_SYSBENCH = Program(
    "sysbench",
    "read or yield",
    packages=("sysbench",),
    files=("usr/bin/sysbench",),
    setup=f"{_FILEIO} prepare >/dev/null",
    tests=(
        Test("fileio", f"{_FILEIO} --file-test-mode=rndrw --time=3600 run", "pread", 600),
        # Each thread locks a mutex, yields and unlocks it, so there is one lock for each yield.
        Test("threads", "sysbench threads --threads=8 --time=3600 run", "pthread_mutex_lock", 2000),
    ),
)


def _latency(name: str, command: str, call: str, units: int, calls_per_unit: int = 1) -> Test:
    """Define a test that runs one of LMBench's lat_* programs.

    ENOUGH is the number of microseconds for which LMBench loops before it looks at the result. It
    is set so high that the window ends first.
    """
    return Test(name, f"ENOUGH=100000000 lat_{command}", call, units, calls_per_unit)


def _second_latency(name: str, command: str, call: str, units: int) -> Test:
    """Define a test for an LMBench program that times two loops, and subtracts the first.

    The first loop runs in a process of its own and must end, so ENOUGH is small. The window opens
    only after the second fork.
    """
    return Test(name, f"ENOUGH=$((10000 * scale)) lat_{command}", call, units, forks=2)


_LMBENCH_BIN = "usr/lib/lmbench/bin/x86_64-linux-gnu"
_LMBENCH = Program(
    "lmbench",
    "operation",
    packages=("lmbench",),
    files=(f"{_LMBENCH_BIN}/lat_*", f"{_LMBENCH_BIN}/hello"),
    setup=f"""
        export PATH=$PATH:/{_LMBENCH_BIN} TIMING_O=0 LOOP_O=0
        mkdir -p /var/tmp/lmbench
        cp /{_LMBENCH_BIN}/hello /var/tmp/lmbench
        dd if=/dev/zero of=file bs=1M count=1 status=none
        for server in lat_tcp lat_udp lat_connect; do $server -s; done
    """,
    tests=(
        _latency("null", "syscall null", "getppid", 8000),
        _latency("read", "syscall read", "read", 4000),
        _latency("write", "syscall write", "write", 4000),
        _latency("open", "syscall open /tmp/file", "open", 1000),
        _latency("stat", "syscall stat /tmp/file", "__xstat", 1000),
        _latency("fstat", "syscall fstat /tmp/file", "__fxstat", 4000),
        _latency("af_unix", "unix", "write", 200, calls_per_unit=2),
        _latency("pipe", "pipe", "write", 200, calls_per_unit=2),
        _latency("tcp", "tcp 127.0.0.1", "write", 200),
        _latency("udp", "udp 127.0.0.1", "send", 200),
        _latency("tcp_conn", "connect 127.0.0.1", "connect", 100),
        _latency("fork/exit", "proc fork", "fork", 32),
        _latency("fork/exec", "proc exec", "fork", 16),
        _latency("fork/shell", "proc shell", "fork", 16),
        _latency("select_file", "select -n 200 file", "select", 200),
        _latency("select_tcp", "select -n 200 tcp", "select", 100),
        _latency("mmap", "mmap 1m /tmp/file", "mmap", 200),
        _second_latency("page_fault", "pagefault -N 1 /tmp/file", "mmap", 32),
        _latency("sig_install", "sig install", "sigaction", 4000),
        _second_latency("sig_dispatch", "sig -N 1 catch", "kill", 800),
    ),
)

PROGRAMS = {
    program.name: program for program in (_NGINX, _APACHE, _REDIS, _DBENCH, _SYSBENCH, _LMBENCH)
}
