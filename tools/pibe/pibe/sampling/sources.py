# SPDX-License-Identifier: GPL-2.0
"""Recognise the format of a file of samples, and turn the file into a profile."""

import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO

from pibe.sampling import kernel_samples, perf_data, perf_text, streams
from pibe.sampling.resolver import Resolver
from pibe.sampling.samples import Samples
from pibe.support.errors import PibeError
from pibe_kbuild.profile import Profile


def resolve_file(path: Path, vmlinux: Path | None, directories: Sequence[Path]) -> Profile:
    """Return the profile of a file, or of the directory that `perf record --threads` writes."""
    if path.is_dir() and not (path / "data").is_file():
        raise PibeError(f"{path}: this is a directory; name a file of samples")
    try:
        file = (path / "data" if path.is_dir() else path).open("rb")
    except OSError as error:
        raise PibeError(f"{path}: {error.strerror}; name a file that you can read") from None
    with file:
        if file.seekable() and file.peek(streams.HEAD_BYTES).startswith(perf_data.MAGIC):
            return _profile(*perf_data.read(path, str(path), vmlinux, directories), str(path))
        return resolve_stream(file, str(path), vmlinux, directories)


def resolve_stream(
    stream: IO[bytes], name: str, vmlinux: Path | None, directories: Sequence[Path]
) -> Profile:
    head, content = streams.opened(stream, name)
    if head.startswith(perf_data.MAGIC):
        # perf seeks in its input, and reads it more than once.
        with tempfile.NamedTemporaryFile(prefix="pibe-perf-") as copy:
            streams.copy(content, name, copy)
            return _profile(*perf_data.read(Path(copy.name), name, vmlinux, directories), name)
    if b"\0" in head:
        raise PibeError(
            f"{name}: this is neither perf.data nor UTF-8 text; give perf.data, the text of "
            "'perf script -F brstack' or a copy of pibe/samples, plain or in gzip"
        )
    lines = streams.lines(content, name)
    if kernel_samples.SIGNATURE.search(head):
        return resolve_samples(lines, name, vmlinux, directories)
    return _profile(*perf_text.read(lines, name, vmlinux, directories), name)


def resolve_samples(
    lines: Iterable[str], name: str, vmlinux: Path | None, directories: Sequence[Path]
) -> Profile:
    """Resolve text in the format of the kernel's sampler."""
    space, samples = kernel_samples.place(kernel_samples.parse(lines, name), vmlinux, directories)
    resolver = Resolver(space)
    if samples.leaves:
        # This loads scipy, which branch records do not need.
        from pibe.sampling import timer

        samples = timer.estimate(samples, space, resolver.code)
    return _profile(resolver, samples, name)


def _profile(resolver: Resolver, samples: Samples, name: str) -> Profile:
    profile = resolver.profile(samples)
    if not profile.counts:
        raise PibeError(
            f"{name}: no sample is of a call in C code; sample a busy kernel for longer"
        )
    return profile
