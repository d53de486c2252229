# SPDX-License-Identifier: GPL-2.0
"""Make input for the kernel's sampler, and check the samples that the collector writes."""

import re
import struct

from pibe.sampling.sources import resolve_samples
from support.kernel_files import build_id

LOCATION = r"(\[unknown\]|\w+:[\w.]+(#\d+)?\+0x[0-9a-f]{1,6}/0x[0-9a-f]{1,6})"
LINE = re.compile(rf"[1-9]\d*\t(branch|range|leaf|frame)\t{LOCATION}\t{LOCATION}")
# The reads are large because, for a second after boot, the timer only goes as fast as the tick.
# They are many so that even a fast host takes a hundred samples of them.
READS = "dd if=/dev/zero of=/dev/null bs=4k count=200000 2>/dev/null"
ATTEMPT = 'attempt() { name=$1; shift; "$@" 2>/out/$name || echo "status $?" >>/out/$name; }'


def header(samples, key):
    return re.search(rf"^# {key} (.*)", samples, re.MULTILINE)[1]


def assert_well_formed(samples, kernel):
    assert all(LINE.fullmatch(line) for line in samples.splitlines() if not line.startswith("#"))
    assert header(samples, "object vmlinux") == build_id(kernel.vmlinux)


def assert_reads_of_zero(samples, kernel):
    """Check that samples of READS resolve to its call of read_zero(), even under KASLR."""
    assert_well_formed(samples, kernel)
    profile = resolve_samples(samples.splitlines(), "samples", kernel.vmlinux, [])
    assert profile.sources == {"timer"}
    indirect = {(e.caller, e.callee) for e in profile.counts if e.kind == "indirect"}
    assert ("fs/read_write.c:vfs_read", "drivers/char/mem.c:read_zero") in indirect


def window(*records):
    """Encode one window for the sampler's replay, from its records, oldest first."""
    words = [word for record in reversed(records) for word in record]
    return struct.pack(f"<{1 + len(words)}Q", len(records), *words)
