# SPDX-License-Identifier: GPL-2.0
"""Where each optimised kernel's profile comes from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pibe.lab.building import distortions
from pibe.lab.kernels.definitions import (
    APPS_PROFILE,
    CROSS_TRAINED,
    DEMO_PROFILE,
    FLEET_LTO_PROFILE,
    FLEET_PROFILE,
    GENERAL_PROFILE,
    NATIVE_PROFILE,
    SHIPPED_PROFILES,
)
from pibe.lab.kernels.locks import Locks
from pibe.lab.kernels.workspace import Kernel, Workspace
from pibe.lab.workloads import timer_training, training, user_mode
from pibe.lab.workloads.apps import training as apps_training
from pibe.lab.workloads.apps.programs import PROGRAMS
from pibe.lab.workloads.containers import training as containers_training
from pibe.lab.workloads.lbr import training as lbr_training
from pibe.support.paths import OVERLAY
from pibe.support.progress import Steps
from pibe_kbuild.atomic import write_atomically, write_if_changed


@dataclass(frozen=True)
class Recipe:
    """How to make a profile: `train` is called with the kernel of that name, and returns it."""

    kernel: str
    train: Callable[[Kernel], bytes]
    workload: Callable[[], str]
    """This returns a hash of everything that can change the profile, other than the kernel."""


@dataclass(frozen=True)
class Distortion:
    """A profile that is made by passing another one through `distort`."""

    original: str
    distort: Callable[[bytes], bytes]


def _counted(kernel: str) -> Recipe:
    return Recipe(kernel, training.train, training.fingerprint)


def _programs(names: Sequence[str]) -> Recipe:
    return Recipe("profile", partial(apps_training.train, names), apps_training.fingerprint)


def _fleet(kernel: str) -> Recipe:
    return Recipe(kernel, containers_training.train, containers_training.fingerprint)


# The keys are the profiles' paths in the build directory. A value that is a Path names a profile
# that ships with PIBE, and needs no training.
PROFILES: dict[str, Recipe | Distortion | Path] = {
    DEMO_PROFILE: _counted("profile"),
    "debug.profile": _counted("debug-profile"),
    APPS_PROFILE: _programs(list(PROGRAMS)),
    **{f"{name}.profile": _programs([name]) for name in CROSS_TRAINED.values()},
    FLEET_PROFILE: _fleet("fleet-profile"),
    FLEET_LTO_PROFILE: _fleet("fleet-lto-profile"),
    GENERAL_PROFILE: OVERLAY / SHIPPED_PROFILES / GENERAL_PROFILE,
    "sampled.profile": Recipe("defended", lbr_training.train, lbr_training.fingerprint),
    "timed.profile": Recipe("defended", timer_training.train, timer_training.fingerprint),
    "misled.profile": Distortion(DEMO_PROFILE, distortions.mislead),
    # A kernel embeds its profile's file name, but not the directory. With the same file name,
    # "reordered" differs from "pibe" only in the hash of the profile.
    f"reordered/{DEMO_PROFILE}": Distortion(DEMO_PROFILE, distortions.reorder),
    # This workload is compiled into the kernel, whose fingerprint therefore covers it.
    NATIVE_PROFILE: Recipe("um-profile", user_mode.train, lambda: ""),
}


class Profiles:
    def __init__(self, workspace: Workspace, locks: Locks, steps: Steps, *, keep: bool) -> None:
        """With `keep`, a profile that exists is used as it is, and never trained again."""
        self._workspace = workspace
        self._locks = locks
        self._steps = steps
        self._keep = keep

    def kernels_for(self, name: str) -> list[str]:
        """Return the kernels that have to be current before `current()` is called."""
        origin = PROFILES[name]
        if isinstance(origin, Distortion):
            return self.kernels_for(origin.original)
        return [] if isinstance(origin, Path) or self._kept(name) else [origin.kernel]

    def current(self, name: str) -> bytes:
        """Return a profile, after training again if the kernel or the workload has changed."""
        origin, path = PROFILES[name], self._workspace.root / name
        if isinstance(origin, Path):
            write_if_changed(path, origin.read_bytes())
        elif isinstance(origin, Distortion):
            path.parent.mkdir(exist_ok=True)
            write_if_changed(path, origin.distort(self.current(origin.original)))
        elif not self._kept(name):
            with self._locks.exclusive(name):
                self._train_if_stale(origin, path)
        return path.read_bytes()

    def _kept(self, name: str) -> bool:
        return self._keep and (self._workspace.root / name).exists()

    def _train_if_stale(self, recipe: Recipe, path: Path) -> None:
        kernel = self._workspace.existing_kernel(recipe.kernel)
        stamp = path.with_name(f".{path.name}.inputs")
        inputs = f"{kernel.read_record().fingerprint} {recipe.workload()}".encode()
        if not (path.exists() and stamp.exists() and stamp.read_bytes() == inputs):
            with self._steps.step(f"Training on {kernel.name}"):
                write_atomically(path, recipe.train(kernel))
            write_atomically(stamp, inputs)
