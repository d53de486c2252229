# SPDX-License-Identifier: GPL-2.0
"""Read the sampler's file, pibe/samples. Documentation/pibe/profiling.rst describes it."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pibe.image.binary import Binary
from pibe.image.space import AddressSpace
from pibe.sampling import locate
from pibe.sampling.samples import UNKNOWN, Samples
from pibe.support.errors import PibeError
from pibe_kbuild.dispatch import warn

SIGNATURE = re.compile(rb"# pibe-samples |^[0-9]+\t(branch|range|leaf|frame)\t", re.MULTILINE)

_FORMAT = "1"
_DEFAULT_SOURCE = "lbr"
_VMLINUX = "vmlinux"
_NO_BUILD_ID = "none"
_LOCATION = r"\[unknown\]|[^\s:]+:[^\s+#]+(?:#[1-9][0-9]{0,8})?\+0x[0-9a-f]{1,8}/0x[0-9a-f]+"
_COUNT = re.compile(rf"([0-9]{{1,20}})\t(branch|range|leaf|frame)\t({_LOCATION})\t({_LOCATION})")
_PARTS = re.compile(r"([^:]+):([^+#]+)(?:#([0-9]+))?\+(\w+)/")
_COPY_AGAIN = "copy the file again, with its # lines"

# The file shows no addresses, so each module gets a made-up one, with room for its data.
_FIRST_MODULE, _MODULE_SPACING = 0xFFFF_0000_0000_0000, 1 << 32


class _Row(NamedTuple):
    kind: str
    first: str
    second: str


@dataclass
class SamplesFile:
    """The sum of all the files that were concatenated."""

    name: str
    headers: dict[str, str] = field(default_factory=dict)
    losses: Counter[str] = field(default_factory=Counter)
    build_ids: dict[str, str] = field(default_factory=dict)
    counts: Counter[_Row] = field(default_factory=Counter)
    lines: dict[str, int] = field(default_factory=dict)
    """Where each location first stands."""


def parse(lines: Iterable[str], name: str) -> SamplesFile:
    file = SamplesFile(name)
    for number, line in enumerate(lines, 1):
        line = line.replace("\ufeff", "").strip()
        if line.startswith("#"):
            _add_header(file, line[1:].split(), f"{name}:{number}")
        elif found := _COUNT.fullmatch(line):
            file.counts[_Row(*found.group(2, 3, 4))] += int(found[1])
            for location in found.group(3, 4):
                file.lines.setdefault(location, number)
        elif line:
            raise PibeError(
                f"{name}:{number}: the line is cut off, or is not a count, a kind and two "
                f"locations with tabs between; {_COPY_AGAIN}"
            )
    if "pibe-samples" not in file.headers or _VMLINUX not in file.build_ids:
        raise PibeError(
            f"{name}:1: '# pibe-samples' or '# object vmlinux' is missing; {_COPY_AGAIN}"
        )
    if not file.counts.total():
        raise PibeError(
            f"{name}: there are no samples; sample while the workload runs, "
            "as 'pibe record -o FILE -- COMMAND' does"
        )
    return file


def _add_header(file: SamplesFile, words: list[str], where: str) -> None:
    def agree(known: dict[str, str], key: str, value: str) -> None:
        if known.setdefault(key, value) != value:
            raise PibeError(
                f"{where}: {key} is {value} here and {known[key]} above; "
                "import each file on its own, and join the profiles with 'pibe merge'"
            )

    match words:
        case ["pibe-samples", version] if version != _FORMAT:
            raise PibeError(f"{where}: this PIBE reads format {_FORMAT}, not {version}; upgrade it")
        case ["pibe-samples" | "kernel" | "source" as key, value]:
            agree(file.headers, key, value)
        case ["object", name, build_id]:
            agree(file.build_ids, name, build_id)
        case ["dropped" | "throttled" as key, value]:
            if not re.fullmatch("[0-9]{1,20}", value):
                raise PibeError(f"{where}: '# {key}' is not a whole number; {_COPY_AGAIN}")
            file.losses[key] += int(value)


def place(
    file: SamplesFile, vmlinux: Path | None, directories: Sequence[Path]
) -> tuple[AddressSpace, Samples]:
    """Find the files that were sampled, and turn each location into an address."""
    build_ids = {name: id for name, id in file.build_ids.items() if id != _NO_BUILD_ID}
    space = AddressSpace(
        locate.find_vmlinux(build_ids.get(_VMLINUX), file.headers.get("kernel"), vmlinux)
    )
    finder = locate.ModuleFinder(space.vmlinux, directories)
    objects: dict[str, tuple[Binary | None, int]] = {_VMLINUX: (space.vmlinux, 0)}

    def address_of(location: str, line: int) -> int:
        if not (parts := _PARTS.match(location)):
            return UNKNOWN
        name, symbol, nth, offset = parts.groups()
        if name not in file.build_ids:
            raise PibeError(f"{file.name}:{line}: '# object {name}' is missing; {_COPY_AGAIN}")
        if name not in objects:
            base = _FIRST_MODULE + len(objects) * _MODULE_SPACING
            module = locate.LoadedModule(name.partition("#")[0], build_ids.get(name), base)
            objects[name] = finder.load(space, module), base
        binary, base = objects[name]
        if binary is None:
            return UNKNOWN
        starts = binary.code_named(symbol)[int(nth or 1) - 1 :]
        if not starts:
            raise PibeError(
                f"{file.name}:{line}: {binary.path} has no {location}; "
                "give --vmlinux and --modules the files that were sampled"
            )
        return base + starts[0] + int(offset, 16)

    addresses = {location: address_of(location, line) for location, line in file.lines.items()}
    samples = Samples(file.headers.get("source", _DEFAULT_SOURCE), dropped=file.losses["dropped"])
    tables = {
        "branch": samples.branches,
        "range": samples.ranges,
        "leaf": samples.leaves,
        "frame": samples.frames,
    }
    for (kind, first, second), count in (+file.counts).items():
        tables[kind][addresses[first], addresses[second]] += count
    if throttled := file.losses["throttled"]:
        warn(
            f"{file.name}: perf throttled the sampling {throttled} times, so busy code is "
            "under-counted; sample again with a longer period"
        )
    return space, samples
