# SPDX-License-Identifier: GPL-2.0
"""Shell scripts that stand in for User-Mode Linux kernels and print made-up timings."""

TICKS = {"null": 20, "read": 100, "write": 80, "stat": 300, "open": 500, "mix": 400}


def fake_kernel(workspace, name, script):
    kernel = workspace.kernel(name)
    kernel.directory.mkdir(parents=True)
    kernel.config.touch()
    kernel.vmlinux.write_text(f"#!/bin/sh\n{script}\n")
    kernel.vmlinux.chmod(0o755)
    return kernel


def print_results(scale):
    return "\n".join(f"echo result: {test} {round(t * scale * 10)} 10" for test, t in TICKS.items())
