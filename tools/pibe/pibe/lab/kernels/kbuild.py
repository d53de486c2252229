# SPDX-License-Identifier: GPL-2.0
"""Build one kernel with the commands that a user would type, and put it in its place."""

import itertools
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from pathlib import Path

from pibe.lab.kernels import llvm_pgo
from pibe.lab.kernels.definitions import QUICK_LINK, TEST_MODULE, Definition, Tree
from pibe.lab.kernels.jobs import Jobs
from pibe.lab.kernels.workspace import REPORT_PREFIX, BuildRecord, Kernel, Workspace
from pibe.support.errors import PibeError
from pibe.support.programs import require, run, search_path
from pibe_kbuild.kconfig import format_config, parse_config

_FIXED_ENVIRONMENT = {
    "KBUILD_BUILD_TIMESTAMP": "Thu Jan  1 00:00:00 UTC 1970",
    "KBUILD_BUILD_USER": "pibe",
    "KBUILD_BUILD_HOST": "pibe",
    "KBUILD_BUILD_VERSION": "1",
    "LC_ALL": "C",
}
_LINK = ["LD", "vmlinux.o"]
_KBUILD_LINE = re.compile(r"  [A-Z][A-Z0-9_]* +(\[M\] +)?\S+$|Kernel: |make(\[\d+\])?: ")


def compiler_version(tree: Tree) -> str:
    if tree.gcc:
        return run([require("gcc", "gcc"), "--version"])
    package = f"clang{tree.llvm_suffix or '-22'}"
    return run([require(f"clang{tree.llvm_suffix}", package), "--version"])


def optimizer_settings(definition: Definition) -> dict[str, str]:
    """Return the only variables of the user's environment that may change a kernel."""
    names = ("PIBE_FLAGS", "PIBE_REMARKS") if definition.profile else ()
    return {name: os.environ[name] for name in names if name in os.environ}


def dropped_options(requested: str, config: str) -> list[str]:
    """Return the requested lines that Kconfig did not honour."""
    actual, wanted = parse_config(config), parse_config(requested)
    return [f"{name}={value}" for name, value in wanted.items() if actual.get(name, "n") != value]


@dataclass(frozen=True)
class Inputs:
    """What a kernel is to be built from, as it was when the kernel was found to be stale."""

    fingerprint: str
    profile: bytes | None
    """The content of the profile that the fingerprint covers, if the kernel is optimised."""


class Kbuild:
    """One build of one kernel. The caller holds the locks on the object tree and the source.

    `on_line` is called with each line that make prints, and `on_link` when the link of vmlinux.o
    starts.
    """

    def __init__(
        self,
        definition: Definition,
        workspace: Workspace,
        jobs: Jobs,
        *,
        locks: Sequence[int],
        on_line: Callable[[str], None],
        on_link: Callable[[], None],
    ) -> None:
        self._definition = definition
        self._workspace = workspace
        self._jobs = jobs
        self._locks = locks
        self._on_line = on_line
        self._on_link = on_link
        self._objects = workspace.objects / definition.tree.name
        self._log = workspace.objects / f"{definition.name}.log"
        self._last_link = self._objects / "last-link.log"
        self._link_start: float | None = None

    def build(self, inputs: Inputs) -> None:
        """Configure, compile and link the kernel, and publish it in the build directory."""
        self._objects.mkdir(parents=True, exist_ok=True)
        self._log.write_text("")
        self._configure()
        summary = ""
        profile = self._workspace.root / self._definition.profile
        if self._definition.llvm_pgo:
            link = " ".join([QUICK_LINK, *llvm_pgo.link_arguments(profile, self._objects)])
            self.make(link, *self._definition.tree.targets)
        elif self._definition.profile and not self._definition.tree.user_mode:
            summary = _closing_words(self.make("pibe-optimize", f"PROFILE={profile}"))
        else:
            self.make(*self._definition.tree.targets)
        self._check_config()
        # Make is given the shared file and not a private copy, because its path goes into .config.
        # If the file has changed since, we cannot know which version was linked.
        if inputs.profile is not None and profile.read_bytes() != inputs.profile:
            raise PibeError(
                f"{profile} changed while {self._definition.name} was being built; "
                "run the command again"
            )
        record = BuildRecord(inputs.fingerprint, self._link_seconds(), summary)
        self._publish(record, inputs.profile)

    def make(self, *arguments: str) -> list[str]:
        """Run make in the kernel's object tree, and return the lines that it printed."""
        tree = self._definition.tree
        command = [
            *("--no-print-directory", "-C", str(self._workspace.source), f"O={self._objects}"),
            *(() if tree.gcc else (f"LLVM={tree.llvm_suffix or 1}",)),
            *(*tree.variables, *self._definition.variables, *arguments),
        ]
        env = {
            **_FIXED_ENVIRONMENT,
            **optimizer_settings(self._definition),
            "PATH": search_path(),
            "TMPDIR": tempfile.gettempdir(),
        }
        lines: list[str] = []
        with self._log.open("a", buffering=1) as log:

            def follow(line: str) -> None:
                print(line, file=log)
                lines.append(line)
                self._on_line(line.strip())
                if line.split() == _LINK:
                    self._link_start = time.time()
                    self._on_link()

            print("$ make", *command, file=log)
            status = self._jobs.make(command, env, follow, self._locks)
        if any(line.split() == _LINK for line in lines):
            self._last_link.write_text("".join(f"{line}\n" for line in lines))
        if status:
            complaints = [line for line in lines if not _KBUILD_LINE.match(line)]
            cause = f"{self._definition.name} did not build; the whole log is {self._log}"
            raise PibeError("\n".join([cause, *complaints[-20:]]))
        return lines

    def _configure(self) -> None:
        defconfig = self._definition.tree.defconfig
        base = (self._workspace.source / defconfig).read_text() if defconfig else ""
        requested = self._objects / "requested.config"
        requested.write_text(
            format_config(parse_config(base + self._definition.requested_config()))
        )
        self.make(f"KCONFIG_ALLCONFIG={requested}", "alldefconfig" if defconfig else "allnoconfig")
        if not defconfig:
            self._apply_pibe_defaults(parse_config(requested.read_text()))
        self._check_config()

    def _apply_pibe_defaults(self, requested: Container[str]) -> None:
        """Give PIBE's options their defaults, as users have them. allnoconfig turned them off."""
        config = self._objects / ".config"
        options = parse_config(config.read_text()).items()
        kept = {name: v for name, v in options if name in requested or "_PIBE_" not in name}
        config.write_text(format_config(kept))
        self.make("olddefconfig")

    def _check_config(self) -> None:
        config = self._objects / ".config"
        if dropped := dropped_options(self._definition.requested_config(), config.read_text()):
            raise PibeError(
                f"Kconfig dropped {', '.join(dropped)} from {self._definition.name}; "
                f"see what they depend on, and what {config} lacks"
            )

    def _link_seconds(self) -> float | None:
        if self._link_start is None:
            return None
        return round((self._objects / "vmlinux.o").stat().st_mtime - self._link_start, 1)

    def _publish(self, record: BuildRecord, profile: bytes | None) -> None:
        """Gather the kernel's files in a new directory, which then replaces the previous one."""
        final = self._workspace.kernel(self._definition.name).directory
        new = Kernel(final.with_name(f".{final.name}.new"))
        old = final.with_name(f".{final.name}.old")
        for leftover in (new.directory, old):
            shutil.rmtree(leftover, ignore_errors=True)

        new.modules.mkdir(parents=True)
        for name in (self._definition.tree.image, "vmlinux", "System.map"):
            shutil.copy(self._objects / name, new.directory)
        shutil.copy(self._objects / ".config", new.config)
        if not self._definition.tree.user_mode:
            shutil.copy(self._objects / "Module.symvers", new.directory)
            _copy_modules(self._objects, new.modules)
        own_module = [TEST_MODULE] if self._definition.test_module else []
        for directory in (*own_module, *self._definition.tree.external_modules):
            self._build_external_modules(directory, new.modules)
        # If make did not have to link again, the warnings of the last link still apply, so they go
        # into this kernel's log.
        reused = self._link_start is None and self._last_link.exists()
        new.log.write_text((self._last_link.read_text() if reused else "") + self._log.read_text())
        if profile is not None:
            new.profile.write_bytes(profile)
        self._copy_reports(new)
        new.write_record(record)

        if final.exists():
            final.rename(old)
        new.directory.rename(final)
        shutil.rmtree(old, ignore_errors=True)

    def _copy_reports(self, kernel: Kernel) -> None:
        """Copy the reports of this link only. The other kernels of the tree have left theirs."""
        reports = {self._objects / kernel.check.name} if kernel.has("PIBE_HARDEN") else set()
        if self._definition.profile and not self._definition.llvm_pgo:
            reports.update(self._objects.glob(f"{REPORT_PREFIX}*"))
        for report in reports:
            shutil.copy(report, kernel.directory)
        # Kbuild's names are hidden, so the two reports that people read get a visible one too.
        for report in (kernel.plan, kernel.check):
            if report.exists():
                report.with_name(report.name.removeprefix(REPORT_PREFIX)).symlink_to(report.name)

    def _build_external_modules(self, directory: str, destination: Path) -> None:
        """Build modules out of tree now, before the next kernel reconfigures the object tree."""
        copy = self._objects.with_name(f"{self._objects.name}-test-module")
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(self._workspace.source / directory, copy)
        self.make(f"M={copy}", "modules")
        _copy_modules(copy, destination)


def _copy_modules(objects: Path, destination: Path) -> None:
    # Other kernels have left their modules in the same directory, so go by modules.order.
    for name in (objects / "modules.order").read_text().splitlines():
        module = (objects / name).with_suffix(".ko")
        # Kbuild refuses two modules of one name in a tree, but does not check out-of-tree ones.
        if (destination / module.name).exists():
            raise PibeError(f"the kernel has two modules called {module.name}; rename {module}")
        shutil.copy(module, destination)
        for record in module.parent.glob(f".{module.name}.pibe-*"):
            shutil.copy(record, destination)


def _closing_words(lines: list[str]) -> str:
    """Return the summary that "make pibe-optimize" prints after Kbuild's last line."""
    tail = itertools.takewhile(lambda line: not _KBUILD_LINE.match(line), reversed(lines))
    return "\n".join(reversed(list(tail))).strip("\n")
