# SPDX-License-Identifier: GPL-2.0
"""The markers, and the fixtures for tests that need a real kernel.

The tests are sorted by what they need. Those in standalone/ need no kernel, those in built/ need
a kernel build, and those in booted/ boot one. lab/ tests the builder and the benchmarks, and
upstream/ runs tests that others wrote. Shared code is in support/, and input files in data/.

The kernels are the demo's, under $PIBE_BUILD, and are built if they are missing or stale. With
PIBE_NO_BUILD=1 they are used as they are. Tests that use them carry the marker "kernel", so
`pytest -m "not kernel"` runs the quick ones. Tests that need other kernels carry the marker of
their entry in entries.py, and run only if `-m` selects them.
"""

import os
from contextlib import contextmanager
from functools import cache

import pytest
import xdist

from entries import DEMO_KERNELS, ENTRIES
from pibe.lab import guest
from pibe.lab.building.builder import build
from pibe.lab.kernels.definitions import KERNELS
from pibe.lab.kernels.locks import Locks
from pibe.lab.kernels.source import SOURCE_LOCK, Source
from pibe.lab.kernels.workspace import Workspace
from pibe.support.progress import Steps

# Without this, an assertion that fails in a helper would not show the values that it compared.
pytest.register_assert_rewrite("support")


def pytest_configure(config):
    config.addinivalue_line("markers", "kernel: needs a built kernel")
    config.addinivalue_line("markers", "full: belongs to an entry of make test-full")
    for entry in ENTRIES:
        config.addinivalue_line("markers", f"{entry}: belongs to make test-{entry}")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "kernel" in item.fixturenames:
            item.add_marker("kernel")
        if any(marker.name in ENTRIES for marker in item.iter_markers()):
            item.add_marker("full")


@pytest.fixture(autouse=True)
def bugs_are_raised(monkeypatch):
    """Let unexpected exceptions through, or a test that expects a refusal would accept a crash."""

    def reraise(error):
        raise error

    monkeypatch.setattr("pibe_kbuild.dispatch._describe_unexpected", reraise)


@pytest.fixture(scope="session")
def workspace():
    return Workspace.from_environment()


@pytest.fixture(scope="session")
def kernel(workspace, request):
    """kernel(NAME) is a Kernel, with .directory, .image, .vmlinux, .config and .modules."""

    may_build = os.environ.get("PIBE_NO_BUILD") != "1"
    full = any(item.get_closest_marker("full") for item in request.session.items)
    if may_build:
        with Steps() as steps:
            Source(workspace, Locks(workspace.locks, steps), steps).update()
            # Build the demo's kernels first, or one worker might copy from their objects while
            # another still builds there.
            if xdist.is_xdist_worker(request):
                build(DEMO_KERNELS, workspace, steps)

    @cache
    def by_name(name):
        assert full or name in DEMO_KERNELS, f"a test on {name} needs a marker from entries.py"
        if not may_build:
            return workspace.existing_kernel(name)
        with Steps() as steps:
            return build([name], workspace, steps)[0]

    return by_name


@pytest.fixture(scope="session")
def objects_of(workspace, kernel):
    """`with objects_of(NAME)` gives that kernel's object directory, which no build then changes."""

    @contextmanager
    def by_name(name):
        kernel(name)
        tree = KERNELS[name].tree
        with Steps() as steps:
            locks = Locks(workspace.locks, steps)
            with locks.objects(tree), locks.shared(SOURCE_LOCK):
                yield workspace.objects / tree.name

    return by_name


@pytest.fixture(scope="session")
def boot(kernel):
    """boot(NAME, SCRIPT, ...) is guest.boot() on that kernel, with its modules in /modules."""

    def by_name(name, script, *, files=None, **options):
        built = kernel(name)
        files = {"modules": built.modules, **(files or {})}
        return guest.boot(built.image, script, files=files, **options)

    return by_name
