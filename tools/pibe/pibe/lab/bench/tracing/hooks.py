# SPDX-License-Identifier: GPL-2.0
"""Attach BPF programs to hot functions in a guest, as a security agent does."""

import shlex
from pathlib import Path

from pibe.lab.guest_programs import Files
from pibe.lab.workloads.workload import SOURCES, compile_c

KINDS = ("fentry", "kprobe")
HOOKS = (
    *("vfs_read", "vfs_write", "do_filp_open", "fd_install"),
    *("security_file_open", "security_file_permission", "security_socket_sendmsg"),
    *("tcp_sendmsg", "ip_output", "wake_up_new_task"),
)

_HERE = Path(__file__).parent


def files() -> Files:
    """Return what a guest needs for attached()."""
    count = f"-DHOOK_COUNT={len(HOOKS)}"
    loader = (_HERE / "with_hooks.c", SOURCES / "driver/fixtures.c", "-lbpf", "-lelf", "-lz")
    hooks = " ".join(f"HOOK({name})" for name in HOOKS)
    programs = ("--target=bpf", "-c", count, f"-DHOOKS={hooks}", _HERE / "hooks.bpf.c")
    return {
        "bin/with-hooks": compile_c("-static", count, *loader),
        **{f"lib/{kind}.bpf.o": compile_c(f'-DKIND="{kind}"', *programs) for kind in KINDS},
    }


def attached(kind: str, script: str) -> str:
    """Return a script that runs this one with HOOKS attached, and leaves /out/`kind`."""
    command = shlex.quote(f"set -e\n{script}")
    return f"with-hooks /lib/{kind}.bpf.o /out/{kind} {command}\n"


def calls_seen(counts: str) -> dict[str, int]:
    """Read the file that attached() left."""
    return dict(zip(HOOKS, map(int, counts.split()), strict=True))
