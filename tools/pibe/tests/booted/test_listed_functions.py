# SPDX-License-Identifier: GPL-2.0
"""Test that the running fleet kernel lists the functions that stock Linux lists.

built/test_traceable.py compares the kernels' files, and judges what they have lost. The running
kernel must lose nothing more, as it would by calling a function by another of its aliases.
"""

import pytest

from pibe.lab.workloads import containers
from support.guest_scripts import TRACEFS
from support.lost_functions import lost
from support.traceable import parts

pytestmark = pytest.mark.fleet

SCRIPT = f"""
for module in {" ".join(containers.MODULES)}; do insmod /modules/$module.ko; done
mount -t tracefs tracefs {TRACEFS}
grep -v ^__ftrace_invalid_address {TRACEFS}/available_filter_functions >/out/ftrace
grep ' [tTW] ' /proc/kallsyms | cut -d ' ' -f 3 >/out/kallsyms
"""


@pytest.fixture(scope="module")
def lists(boot):
    return [boot(name, SCRIPT, timeout=1200).check().files for name in ("fleet-baseline", "fleet")]


@pytest.mark.parametrize("listing", ["ftrace", "kallsyms"])
def test_only_the_functions_that_the_files_have_lost_are_missing(kernel, lists, listing):
    stock, ours = (parts(kernel(name)) for name in ("fleet-baseline", "fleet"))
    known = {
        each.name for name in stock for each in lost(stock[name].functions, ours[name].functions)
    }
    expected, seen = (set(files[listing].decode().splitlines()) for files in lists)
    assert any(line.split() == ["ext4_sync_file", "[ext4]"] for line in expected)
    assert {line for line in expected - seen if line.split()[0] not in known} == set()
