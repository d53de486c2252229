# SPDX-License-Identifier: GPL-2.0
"""Run work under the QEMU plugin in counter/, and read what it counted.

The work marks the start and the end of each test with special NOPs. What the kernel executes
between two such markers is called a window.
"""

import json
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pibe.image import binary
from pibe.lab import guest
from pibe.lab.bench.image import Image
from pibe.lab.kernels.workspace import Kernel
from pibe.lab.result_cache import ResultCache
from pibe.lab.workloads import workload
from pibe.support.errors import PibeError
from pibe.support.programs import require

_COUNTER = Path(__file__).with_name("counter")


@dataclass(frozen=True)
class Counts:
    """What the kernel executed in all iterations of one test.

    The keys of the counters are the addresses of instructions.
    """

    iterations: int
    instructions: int
    branches: int
    """Returns, indirect calls and indirect jumps, inside thunks and outside."""
    unfenced: int
    """Returns inside thunks that did not directly follow an lfence."""
    thunks: Counter[int]
    """Entries into thunks. One from a switch stub is charged to the site that entered the stub."""
    bare: Counter[int]
    """Branches outside thunks."""
    switches: Counter[int]
    """Entries into switch stubs."""
    executions: Counter[int] = field(default_factory=Counter)
    """How often each instruction ran. This is empty unless the run was counted `by_address`."""


# The counts of a run, by the name of the suite and then by the name of the test.
Measurement = dict[str, dict[str, Counts]]


@dataclass(frozen=True)
class Recording:
    """The counts of a run, and the text files that its script left under /out."""

    measurement: Measurement
    files: dict[str, str]


# With these, stock Linux patches out the thunks that were compiled in. PTI and the rest stay.
WITHOUT_STOCK_THUNKS = (
    "spectre_v2=off retbleed=off spec_rstack_overflow=off indirect_target_selection=off"
)


def without_stock_thunks(kernel: Kernel) -> str:
    """Return the boot options that remove the stock thunks, unless the kernel is hardened."""
    has_them = kernel.has("MITIGATION_RETPOLINE") and not kernel.has("PIBE_HARDEN")
    return WITHOUT_STOCK_THUNKS if has_them else ""


def count(
    kernel: Kernel,
    suites: Sequence[str],
    *,
    cpu: str = "max",
    cmdline: str = "",
    prepare: str = "",
    divisor: int = 1,
    cache: ResultCache | None = None,
) -> Measurement:
    """Run the driver's suites. The guest runs the script `prepare` first."""
    script, files = workload.driver_command(suites, divisor), workload.guest_programs()
    return count_script(
        kernel, script, files, cpu=cpu, cmdline=cmdline, prepare=prepare, cache=cache
    )


def count_script(
    kernel: Kernel,
    script: str,
    files: Mapping[str, Path | bytes],
    *,
    cpu: str = "max",
    cmdline: str = "",
    prepare: str = "",
    cache: ResultCache | None = None,
) -> Measurement:
    """Return only the counts of record()."""
    return record(
        kernel, script, files, cpu=cpu, cmdline=cmdline, prepare=prepare, cache=cache
    ).measurement


def record(
    kernel: Kernel,
    script: str,
    files: Mapping[str, Path | bytes],
    *,
    cpu: str = "max",
    cmdline: str = "",
    prepare: str = "",
    by_address: bool = False,
    cache: ResultCache | None = None,
) -> Recording:
    """Run `prepare` and then `script` in a guest that has `files`, and count what `script` marks.

    `script` must print "SUITE TEST ITERATIONS" for each of its windows, and `prepare` must print
    nothing. A kernel that is not hardened is booted with its stock thunks patched out.
    """
    cmdline = f"{without_stock_thunks(kernel)} {cmdline}".strip()
    script = f"{prepare}\n{script}"

    def run() -> tuple[list[str], list[str], dict[str, str]]:
        with counter(kernel, by_address=by_address) as (plugin, out):
            result = workload.run_workload(
                kernel, script, files=files, cpu=cpu, cmdline=cmdline, plugin=plugin
            )
            left = {name: content.decode() for name, content in result.files.items()}
            return result.output.splitlines(), out.read_text().splitlines(), left

    if cache:
        programs = [Path(workload.__file__), files]
        options = [script, cpu, cmdline, by_address]
        tests, windows, left = cache.get([counted_inputs(kernel), programs, *options], run)
    else:
        tests, windows, left = run()
    # If `prepare` ran the driver too, its windows come first, and are dropped.
    return Recording(pair_up(tests, windows[-len(tests) :] if prepare else windows), left)


def counter_plugin() -> bytes:
    return workload.compile_c("-shared", "-fPIC", *sorted(_COUNTER.glob("*.c")))


@contextmanager
def counter(kernel: Kernel, *, by_address: bool = False) -> Iterator[tuple[str, Path]]:
    """Yield the argument of QEMU's -plugin, and the file that gets a line for each window."""
    image = Image(kernel.vmlinux)
    with tempfile.TemporaryDirectory(prefix="pibe-count-") as scratch:
        plugin, out = Path(scratch, "counter.so"), Path(scratch, "counts")
        plugin.write_bytes(counter_plugin())
        arguments = [
            f"out={out}",
            *(["by-address=on"] if by_address else []),
            *(f"thunks={extent.start:x}-{extent.stop:x}" for extent in image.thunks),
            *(f"switches={extent.start:x}-{extent.stop:x}" for extent in image.switches),
        ]
        yield guest.plugin_argument(plugin, *arguments), out


def counted_inputs(kernel: Kernel) -> list[object]:
    """Return the parts of a cache key that all counted runs on this kernel have in common."""
    tools = {"qemu-system-x86_64": "qemu-system-x86", "busybox": "busybox-static"}
    return [
        *(kernel.image, kernel.cmdline),
        *(Path(require(program, package)) for program, package in tools.items()),
        *(Path(guest.__file__), Path(guest.__file__).with_name("guest_init.sh")),
        *(Path(__file__), Path(__file__).with_name("image.py"), Path(binary.__file__)),
        *sorted(_COUNTER.glob("*.[ch]")),
        *sorted(workload.SOURCES.glob("*.h")),
    ]


def pair_up(tests: Sequence[str], windows: Sequence[str]) -> Measurement:
    """Match the driver's lines with the plugin's, which come in the same order."""
    if not tests or len(tests) != len(windows):
        raise PibeError(f"the driver ran {len(tests)} tests, but QEMU counted {len(windows)}")
    measurement: Measurement = {}
    for test, window in zip(tests, windows, strict=True):
        suite, name, iterations = test.split()
        measurement.setdefault(suite, {})[name] = parse_window(int(iterations), window)
    return measurement


def parse_window(iterations: int, window: str) -> Counts:
    """Read the line of JSON that the plugin wrote for one window."""
    totals = json.loads(window)
    events = thunks, bare, switches, executions = [Counter[int]() for _ in range(4)]
    for address, *numbers in totals.pop("sites"):
        for counter, number in zip(events, numbers, strict=True):
            if number:
                counter[address] += number
    return Counts(
        iterations, **totals, thunks=thunks, bare=bare, switches=switches, executions=executions
    )
