# SPDX-License-Identifier: GPL-2.0
"""Decide which kernels are missing or stale, and build them.

A kernel is stale when its fingerprint, a hash of all its inputs, differs from the one stored with
it. Each object tree has a thread, which builds that tree's kernels one after another.
"""

import hashlib
import os
import threading
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing

from pibe.lab.building.profiles import Profiles
from pibe.lab.kernels import llvm_pgo
from pibe.lab.kernels.definitions import KERNELS, VARIANTS, Definition, Tree
from pibe.lab.kernels.jobs import Jobs
from pibe.lab.kernels.kbuild import Inputs, Kbuild, compiler_version, optimizer_settings
from pibe.lab.kernels.locks import Locks
from pibe.lab.kernels.source import Source
from pibe.lab.kernels.workspace import Kernel, Workspace
from pibe.support.errors import PibeError
from pibe.support.progress import Steps


def build(
    names: Collection[str], workspace: Workspace, steps: Steps, *, keep_profiles: bool = False
) -> list[Kernel]:
    """Return the named kernels, after bringing them and what they need up to date."""
    known = [*KERNELS, *VARIANTS]
    if unknown := [name for name in names if name not in known]:
        raise PibeError(f"no kernel is called {unknown[0]}; choose from {', '.join(known)}")
    images = [workspace.kernel(name).directory.name for name in names]
    with closing(Jobs(len(os.sched_getaffinity(0)))) as jobs:
        _Builder(workspace, steps, jobs, keep_profiles).run(images)
    return [workspace.kernel(name) for name in names]


def obtain(
    names: Sequence[str], workspace: Workspace, steps: Steps, *, as_they_are: bool
) -> dict[str, Kernel]:
    """Return the named kernels. They are brought up to date first, unless `as_they_are` is set."""
    if not as_they_are:
        build(names, workspace, steps)
    return {name: workspace.existing_kernel(name) for name in names}


class _Builder:
    def __init__(self, workspace: Workspace, steps: Steps, jobs: Jobs, keep_profiles: bool) -> None:
        self._workspace = workspace
        self._steps = steps
        self._jobs = jobs
        self._locks = Locks(workspace.locks, steps)
        self._source = Source(workspace, self._locks, steps)
        self._profiles = Profiles(workspace, self._locks, steps, keep=keep_profiles)
        self._cpus_idle = threading.Event()
        self._finished = {name: threading.Event() for name in KERNELS}

    def run(self, names: Collection[str]) -> None:
        needed = self._with_prerequisites(names)
        chains: dict[Tree, list[Definition]] = {}
        for definition in KERNELS.values():
            if definition.name in needed:
                chains.setdefault(definition.tree, []).append(definition)
        if not any(tree.critical for tree in chains):
            self._cpus_idle.set()

        with ThreadPoolExecutor(len(chains)) as pool:
            try:
                for done in as_completed([pool.submit(self._chain, *c) for c in chains.items()]):
                    done.result()
            finally:
                self._jobs.cancel()
                self._locks.cancel()
                for event in (self._cpus_idle, *self._finished.values()):
                    event.set()

    def _with_prerequisites(self, names: Collection[str]) -> set[str]:
        """Add the kernels on which the profiles of the named ones are trained."""
        needed = set(names)
        for definition in reversed(KERNELS.values()):
            if definition.name in needed:
                needed.update(self._prerequisites(definition))
        return needed

    def _prerequisites(self, definition: Definition) -> list[str]:
        return self._profiles.kernels_for(definition.profile) if definition.profile else []

    def _chain(self, tree: Tree, definitions: list[Definition]) -> None:
        """Bring the kernels of one tree up to date, each after those that train its profile."""
        if not tree.critical:
            self._cpus_idle.wait()
        for definition in definitions:
            for name in self._prerequisites(definition):
                self._finished[name].wait()
            self._update(definition)
            self._finished[definition.name].set()
        self._cpus_idle.set()

    def _update(self, definition: Definition) -> None:
        # Check before taking the lock, so that a current kernel does not wait for its tree. Check
        # again afterwards, because another command may have built the kernel in the meantime.
        if not self._is_current(definition, self._inputs(definition).fingerprint):
            with self._locks.objects(definition.tree) as tree_lock:
                inputs = self._inputs(definition)
                if not self._is_current(definition, inputs.fingerprint):
                    self._build(definition, inputs, tree_lock)
                    return
        self._steps.note(f"{definition.name} is up to date")

    def _inputs(self, definition: Definition) -> Inputs:
        profile = self._profiles.current(definition.profile) if definition.profile else None
        inputs: tuple[object, ...] = (
            definition,
            definition.requested_config(),
            self._source.fingerprint(definition),
            compiler_version(definition.tree),
            optimizer_settings(definition),
            profile,
        )
        if definition.llvm_pgo:
            inputs += (llvm_pgo.fingerprint(self._workspace.root / definition.profile),)
        return Inputs(hashlib.sha256(repr(inputs).encode()).hexdigest(), profile)

    def _is_current(self, definition: Definition, fingerprint: str) -> bool:
        kernel = self._workspace.kernel(definition.name)
        products = (definition.tree.image.rpartition("/")[2], "vmlinux", "System.map", "config")
        complete = all((kernel.directory / name).is_file() for name in products)
        return complete and kernel.read_record().fingerprint == fingerprint

    def _build(self, definition: Definition, inputs: Inputs, tree_lock: int) -> None:
        with (
            self._source.in_use(definition) as source_lock,
            self._jobs.slot(),
            self._steps.step(f"Building {definition.name}") as show,
        ):
            Kbuild(
                definition,
                self._workspace,
                self._jobs,
                locks=(tree_lock, source_lock),
                on_line=show,
                on_link=self._cpus_idle.set,
            ).build(inputs)
