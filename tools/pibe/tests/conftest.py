# SPDX-License-Identifier: GPL-2.0
"""Fixtures for tests that need a real kernel.

The kernels are the demo's, under $PIBE_BUILD, and are built if they are missing or stale. With
PIBE_NO_BUILD=1 they are used as they are. Tests that use them carry the marker "kernel", so
`pytest -m "not kernel"` runs the quick ones.
"""

import os
from functools import cache

import pytest

from pibe import guest
from pibe.kernels.builder import build
from pibe.kernels.workspace import Workspace
from pibe.progress import Steps


def pytest_configure(config):
    config.addinivalue_line("markers", "kernel: needs a built kernel")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "kernel" in item.fixturenames:
            item.add_marker("kernel")


@pytest.fixture(scope="session")
def workspace():
    return Workspace.from_environment()


@pytest.fixture(scope="session")
def kernel(workspace):
    """kernel(NAME) is a Kernel, with .directory, .image, .vmlinux, .config and .modules."""

    @cache
    def by_name(name):
        if os.environ.get("PIBE_NO_BUILD") == "1":
            return workspace.existing_kernel(name)
        with Steps() as steps:
            return build([name], workspace, steps)[0]

    return by_name


@pytest.fixture(scope="session")
def boot(kernel):
    """boot(NAME, SCRIPT, ...) is guest.boot() on that kernel, with its modules in /modules."""

    def by_name(name, script, *, files=None, **options):
        built = kernel(name)
        files = {"modules": built.modules, **(files or {})}
        return guest.boot(built.image, script, files=files, **options)

    return by_name
