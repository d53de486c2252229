# SPDX-License-Identifier: GPL-2.0
"""Record windows of a guest's branches with lbr.c, and convert them for their readers."""

import struct
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pibe.lab import guest
from pibe.lab.kernels.workspace import Kernel
from pibe.lab.workloads import workload

SOURCES = Path(__file__).parent
DEPTH = 32

Records = NDArray[np.uint64]
"""Indexed by window, then by record (newest first), then 0 for the source or 1 for the target."""


@dataclass(frozen=True)
class Recording:
    windows: dict[str, Records]
    """The keys are the events that were counted to end a window: "branches" or "instructions"."""
    guest: guest.Result


def record(
    kernel: Kernel,
    script: str,
    periods: Mapping[str, int],
    *,
    cpu: str = "max",
    cmdline: str = "nokaslr",
    qemu_args: Sequence[str] = (),
    files: Mapping[str, Path | bytes] | None = None,
) -> Recording:
    """Run `script`, and record windows for as long as it runs `sampled COMMAND`.

    The keys of `periods` are "branches" and "instructions". The kernel's modules are in /modules.
    """
    with tempfile.TemporaryDirectory(prefix="pibe-lbr-") as scratch:
        plugin = Path(scratch, "lbr.so")
        plugin.write_bytes(workload.compile_c("-shared", "-fPIC", SOURCES / "lbr.c"))
        arguments = [f"{event}={period}:{scratch}/{event}" for event, period in periods.items()]
        result = guest.boot(
            kernel.image,
            script,
            files={
                **workload.guest_programs(),
                "bin/sampled": workload.compile_c("-static", SOURCES / "sampled.c"),
                "modules": kernel.modules,
                **(files or {}),
            },
            cpu=cpu,
            cmdline=cmdline,
            qemu_args=qemu_args,
            plugin=guest.plugin_argument(plugin, *arguments),
            reproducible=True,
            timeout=900,
        ).check()
        return Recording({event: _read(Path(scratch, event)) for event in periods}, result)


def _read(path: Path) -> Records:
    return np.fromfile(path, "<u8").reshape(-1, DEPTH, 2)


def as_text(windows: Records) -> Iterator[str]:
    """Yield the lines that `perf script -F brstack` would print."""
    for window in windows:
        yield (
            "".join(f" {source:#x}/{target:#x}/P/-/-/0/ " for source, target in window.tolist())
            + "\n"
        )


def as_replay(windows: Records) -> bytes:
    """Return what the pibe_replay module hands to the kernel's sampler."""
    return b"".join(struct.pack("<Q", len(window)) + window.tobytes() for window in windows)


def replay(
    kernel: Kernel,
    windows: Records,
    *,
    cpu: str = "max",
    cmdline: str = "nokaslr",
    qemu_args: Sequence[str] = (),
) -> bytes:
    """Feed `windows` to the kernel's sampler, and return its debugfs file "samples".

    The windows must come from the same kernel and machine settings, so that their addresses match.
    """
    script = """
        insmod /pibe_replay.ko
        cd /sys/kernel/debug
        echo 1 >pibe/sample
        cat /windows >pibe_replay
        echo 0 >pibe/sample
        cat pibe/samples >/out/samples
    """
    files: dict[str, Path | bytes] = {
        "pibe_replay.ko": kernel.modules / "pibe_replay.ko",
        "windows": as_replay(windows),
    }
    result = guest.boot(
        kernel.image, script, files=files, cpu=cpu, cmdline=cmdline, qemu_args=qemu_args
    )
    return result.check().files["samples"]
