# SPDX-License-Identifier: GPL-2.0
"""The guests of --attribute. They are timed under KVM, and otherwise counted under emulation."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from pibe.cost.attribution import Added
from pibe.cost.mitigations import SYSFS, Mitigations
from pibe.lab import guest
from pibe.lab.bench import counting
from pibe.lab.bench.intervals import paired_overhead
from pibe.lab.bench.rounds import Timings, time_in_turn
from pibe.lab.bench.timed import kvm, stopwatch
from pibe.lab.kernels.workspace import Kernel
from pibe.lab.result_cache import ResultCache
from pibe.lab.workloads import workload
from pibe.support.host_cpu import cpu_fields
from pibe.support.progress import Steps

_SUITE = "lmbench"
_ALL_ON = "all on"
_COPY_STATES = f"for file in {SYSFS}/*; do cat $file >/out/${{file##*/}}; done"


def emulated_twin() -> str:
    """Return a QEMU CPU with this machine's vendor, family and model.

    Linux decides mostly from those three which bugs a CPU has. The emulated CPU has none of the
    real one's speculation controls.
    """
    fields = cpu_fields()
    return f"max,vendor={fields['vendor_id']},family={fields['cpu family']},model={fields['model']}"


def _cmdline(kernel: Kernel, options: str) -> str:
    """Add pibe=off for a hardened kernel, or PIBE would keep thunks that `options` turn off."""
    return " ".join([*(["pibe=off"] if kernel.has("PIBE_HARDEN") else []), *options.split()])


def _states(result: guest.Result) -> dict[str, str]:
    return {name: state.decode().strip() for name, state in sorted(result.check().files.items())}


@dataclass(frozen=True)
class CountedGuests:
    kernel: Kernel
    cpu: str
    cache: ResultCache
    steps: Steps
    divisor: int = 1

    @property
    def method(self) -> str:
        return f"kernel instructions in LMBench's tests, counted on the emulated CPU {self.cpu}"

    def mitigations(self, options: str) -> Mitigations:
        cmdline = _cmdline(self.kernel, options)

        def boot() -> dict[str, str]:
            with self.steps.step(f"Reading the mitigations with {cmdline or 'no option'}"):
                image = self.kernel.image
                return _states(guest.boot(image, _COPY_STATES, cpu=self.cpu, cmdline=cmdline))

        inputs = [counting.counted_inputs(self.kernel), _COPY_STATES, self.cpu, cmdline]
        return Mitigations(self.cache.get(inputs, boot))

    def _instructions(self, options: str) -> dict[str, float]:
        cmdline = _cmdline(self.kernel, options)
        script, files = workload.driver_command([_SUITE], self.divisor), workload.guest_programs()

        # counting.count() would take the thunks out of a kernel that is not hardened.
        def count() -> dict[str, float]:
            title = f"Counting with {cmdline or 'no option'}"
            with self.steps.step(title), counting.counter(self.kernel) as (plugin, out):
                result = workload.run_workload(
                    self.kernel, script, cpu=self.cpu, cmdline=cmdline, plugin=plugin
                )
                counted = counting.pair_up(result.output.splitlines(), out.read_text().splitlines())
            return {test: n.instructions / n.iterations for test, n in counted[_SUITE].items()}

        programs = [Path(workload.__file__), files, script]
        inputs = [counting.counted_inputs(self.kernel), programs, self.cpu, cmdline]
        return self.cache.get(inputs, count)

    def compare(self, all_on: str, others: Mapping[str, str]) -> dict[str, Added]:
        ours = self._instructions(all_on)

        def added(theirs: dict[str, float]) -> Added:
            return Added(geometric_mean(ours[test] / theirs[test] for test in ours) - 1)

        return {label: added(self._instructions(options)) for label, options in others.items()}


@dataclass(frozen=True)
class TimedGuests:
    kernel: Kernel
    rounds: int
    cache: ResultCache
    steps: Steps

    @property
    def method(self) -> str:
        return f"the time of LMBench's tests, timed on {self.rounds} boots of each KVM guest"

    def mitigations(self, options: str) -> Mitigations:
        cmdline = _cmdline(self.kernel, options)
        with self.steps.step(f"Reading the mitigations with {cmdline or 'no option'}"):
            image = self.kernel.image
            result = guest.boot(image, _COPY_STATES, cpu="host", cmdline=cmdline, kvm=True)
        return Mitigations(_states(result))

    def compare(self, all_on: str, others: Mapping[str, str]) -> dict[str, Added]:
        def time(options: str) -> Timings:
            return kvm.time_in_guest(self.kernel, _cmdline(self.kernel, options))

        subjects = {_ALL_ON: all_on, **others}
        inputs = [self.kernel.image, self.kernel.cmdline, subjects, stopwatch.programs()]
        with self.cache.until_finished(inputs) as finished:
            rounds = time_in_turn(subjects, time, self.rounds, self.steps, finished)
        means = {label: [boot[stopwatch.MEAN] for boot in rounds[label]] for label in subjects}
        overheads = {label: paired_overhead(means[_ALL_ON], means[label]) for label in others}
        return {label: Added(o.mean, (o.low, o.high)) for label, o in overheads.items()}
