# SPDX-License-Identifier: GPL-2.0
"""Decide which kernels are missing or stale, and build them, each object tree in a thread."""

import fcntl
import hashlib
import os
import threading
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, contextmanager

from pibe.bench import training
from pibe.bench.native import user_mode
from pibe.errors import PibeError
from pibe.kernels.definitions import KERNELS, NATIVE_PROFILE, Definition, Tree
from pibe.kernels.jobs import Jobs
from pibe.kernels.kbuild import Kbuild, optimizer_settings
from pibe.kernels.source import Source
from pibe.kernels.workspace import Kernel, Workspace
from pibe.programs import require, run
from pibe.progress import Steps
from pibe_kbuild.atomic import write_atomically


def build(names: Collection[str], workspace: Workspace, steps: Steps) -> list[Kernel]:
    """Return the named kernels, after bringing them and what they need up to date."""
    if unknown := [name for name in names if name not in KERNELS]:
        raise PibeError(f"no kernel is called {unknown[0]}; choose from {', '.join(KERNELS)}")
    needed = {*names, *(KERNELS[name].tree.profiler for name in names if KERNELS[name].optimized)}

    cpus = len(os.sched_getaffinity(0))
    with _locked(workspace, steps) as lock_fd, closing(Jobs(cpus, lock_fd)) as jobs:
        _Builder(workspace, steps, jobs).run([d for d in KERNELS.values() if d.name in needed])
    return [workspace.kernel(name) for name in names]


@contextmanager
def _locked(workspace: Workspace, steps: Steps) -> Iterator[int]:
    workspace.root.mkdir(parents=True, exist_ok=True)
    with (workspace.root / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            with steps.step(f"Waiting for another build in {workspace.root}"):
                fcntl.flock(lock, fcntl.LOCK_EX)
        yield lock.fileno()


def _hash(*inputs: object) -> str:
    return hashlib.sha256(repr(inputs).encode()).hexdigest()


class _Builder:
    def __init__(self, workspace: Workspace, steps: Steps, jobs: Jobs) -> None:
        self._workspace = workspace
        self._steps = steps
        self._jobs = jobs
        self._source = Source(workspace, steps)
        self._compiler = run([require("clang", "clang-22"), "--version"])
        self._cpus_idle = threading.Event()
        self._training = threading.Lock()
        self._finished = {name: threading.Event() for name in KERNELS}

    def run(self, definitions: list[Definition]) -> None:
        chains: dict[Tree, list[Definition]] = {}
        for definition in definitions:
            chains.setdefault(definition.tree, []).append(definition)
        if not any(tree.critical for tree in chains):
            self._cpus_idle.set()

        with ThreadPoolExecutor(len(chains)) as pool:
            try:
                for done in as_completed([pool.submit(self._chain, *c) for c in chains.items()]):
                    done.result()
            finally:
                self._jobs.cancel()
                for event in (self._cpus_idle, *self._finished.values()):
                    event.set()

    def _chain(self, tree: Tree, definitions: list[Definition]) -> None:
        if not tree.critical:
            self._cpus_idle.wait()
        for definition in definitions:
            if definition.optimized:
                self._finished[tree.profiler].wait()
            with self._jobs.slot():
                self._update(definition)
            self._finished[definition.name].set()
        self._cpus_idle.set()

    def _update(self, definition: Definition) -> None:
        fingerprint = _hash(
            definition,
            definition.requested_config(),
            self._source.fingerprint(definition),
            self._compiler,
            optimizer_settings(definition),
            self._current_profile(definition.tree) if definition.optimized else None,
        )
        kernel = self._workspace.kernel(definition.name)
        products = (definition.tree.image.rpartition("/")[2], "vmlinux", "System.map", "config")
        complete = all((kernel.directory / name).is_file() for name in products)
        if complete and kernel.read_record().fingerprint == fingerprint:
            self._steps.note(f"{definition.name} is up to date")
            return

        self._source.prepare(definition)
        with self._steps.step(f"Building {definition.name}") as show:
            Kbuild(
                definition, self._workspace, self._jobs, on_line=show, on_link=self._cpus_idle.set
            ).build(fingerprint)

    def _current_profile(self, tree: Tree) -> bytes:
        """Return the profile, after training again if the kernel or the workload has changed."""
        profiler = self._workspace.existing_kernel(tree.profiler)
        if tree.user_mode:
            profile, train = self._workspace.root / NATIVE_PROFILE, user_mode.train
            workload = ""  # It is part of the kernel.
        else:
            profile, train = self._workspace.profile, training.train
            workload = training.fingerprint()
        stamp = profile.with_name(f".{profile.name}.inputs")
        inputs = _hash(profiler.read_record().fingerprint, workload).encode()
        with self._training:
            if not (profile.exists() and stamp.exists() and stamp.read_bytes() == inputs):
                with self._steps.step(f"Training on {profiler.name}"):
                    write_atomically(profile, train(profiler))
                write_atomically(stamp, inputs)
        return profile.read_bytes()
