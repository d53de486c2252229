# SPDX-License-Identifier: GPL-2.0
"""Where things are in the build directory."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

from pibe.lab.kernels.definitions import DEMO_PROFILE, VARIANTS
from pibe.lab.result_cache import ResultCache
from pibe.support.errors import PibeError
from pibe.support.paths import build_root
from pibe_kbuild.kconfig import parse_config

# How scripts/pibe/Makefile.link names the reports on the link of vmlinux.o.
REPORT_PREFIX = ".vmlinux.o.pibe-"


@dataclass(frozen=True)
class BuildRecord:
    """What is known about a kernel's build. It is stored beside the kernel, in build.json."""

    fingerprint: str = ""
    """A hash of everything that went into the kernel."""
    link_seconds: float | None = None
    """How long linking and checking vmlinux.o took, or None if make found it up to date."""
    summary: str = ""
    """The summary that "make pibe-optimize" printed at its end."""


@dataclass(frozen=True)
class Kernel:
    """The files of a finished kernel, in its directory under kernels/."""

    directory: Path
    variant: str = ""
    """Its key in VARIANTS, if it is that directory's kernel booted with further options."""

    @property
    def name(self) -> str:
        return self.variant or self.directory.name

    @property
    def cmdline(self) -> str:
        return VARIANTS[self.variant][1] if self.variant else ""

    @property
    def image(self) -> Path:
        return self.directory / "bzImage"

    @property
    def vmlinux(self) -> Path:
        return self.directory / "vmlinux"

    @property
    def config(self) -> Path:
        return self.directory / "config"

    @property
    def modules(self) -> Path:
        return self.directory / "modules"

    @property
    def log(self) -> Path:
        return self.directory / "build.log"

    @property
    def profile(self) -> Path:
        """A copy of the profile that it was optimised with."""
        return self.directory / "profile"

    @property
    def plan(self) -> Path:
        """The plugin's report on that optimisation."""
        return self.directory / f"{REPORT_PREFIX}plan"

    @property
    def decisions(self) -> Path:
        """The plugin's record of what it did with each call, which "pibe explain" reads."""
        return self.directory / f"{REPORT_PREFIX}decisions"

    @property
    def check(self) -> Path:
        """objtool's report on a hardened kernel."""
        return self.directory / f"{REPORT_PREFIX}check"

    def has(self, option: str) -> bool:
        """Return whether CONFIG_`option` is on."""
        return parse_config(self.config.read_text()).get(f"CONFIG_{option}", "n") != "n"

    def read_record(self) -> BuildRecord:
        """Return the record of the build, which is empty if the kernel was put here by hand."""
        path = self.directory / "build.json"
        return BuildRecord(**json.loads(path.read_text())) if path.exists() else BuildRecord()

    def write_record(self, record: BuildRecord) -> None:
        (self.directory / "build.json").write_text(json.dumps(asdict(record), indent=2) + "\n")


@dataclass(frozen=True)
class Workspace:
    """The build directory, $PIBE_BUILD."""

    root: Path
    linux: Path | None = None
    """The tarball or tree to build from. None means the one used last, or else Debian's."""

    @classmethod
    def from_environment(cls) -> "Workspace":
        linux = os.environ.get("PIBE_LINUX")
        return cls(build_root(), Path(linux) if linux else None)

    @property
    def source(self) -> Path:
        return self.root / "linux"

    @property
    def objects(self) -> Path:
        return self.root / "obj"

    @property
    def locks(self) -> Path:
        return self.root / "locks"

    @property
    def results(self) -> ResultCache:
        return ResultCache(self.root / "results")

    @property
    def profile(self) -> Path:
        return self.root / DEMO_PROFILE

    def kernel(self, name: str) -> Kernel:
        if name in VARIANTS:
            return Kernel(self.root / "kernels" / VARIANTS[name][0], variant=name)
        return Kernel(self.root / "kernels" / name)

    def existing_kernel(self, name: str) -> Kernel:
        """Return a kernel as it is, whether or not it is current."""
        kernel = self.kernel(name)
        for path in (kernel.vmlinux, kernel.config):
            if not path.is_file():
                option = f"--kernel {name}".replace("--kernel um-", "--native --kernel ")
                raise PibeError(f"{path} does not exist; 'pibe bench {option}' builds it")
        return kernel
