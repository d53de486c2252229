# SPDX-License-Identifier: GPL-2.0
"""Attach tracers of each kind to hot functions of `fleet`, and leave them attached."""

KPROBED = ("vfs_read", "fd_install")
# A driver's read() is called through a pointer, and so returns to an indirect call.
KRETPROBED = ("do_filp_open", "read_zero")
GRAPHED = ("vfs_write", "write_null", "security_file_open")
HOOKS = (*KPROBED, *KRETPROBED, *GRAPHED)

# vfs_read() gets two tracers, which makes ftrace use the trampoline in vmlinux and not a copy.
ATTACH = f"""
    cd /sys/kernel/debug/tracing
    for name in {" ".join(KPROBED)}; do echo p:agent/$name $name; done >>kprobe_events
    for name in {" ".join(KRETPROBED)}; do echo r:agent/$name $name; done >>kprobe_events
    echo 1 >events/agent/enable
    echo vfs_read {" ".join(GRAPHED)} >set_ftrace_filter
    echo function_graph >current_tracer
    grep -qw vfs_read ../pibe/attached
    cd /
"""
