# SPDX-License-Identifier: GPL-2.0
"""Run apt with a private state, so that the system's sources, lists and cache do not change."""

import os
from collections.abc import Iterable
from pathlib import Path

from pibe.support.errors import PibeError
from pibe.support.programs import require, run

_CONFIG = """
Dir::Etc::SourceList "{work}/sources.list";
Dir::Etc::SourceParts "{work}/none";
Dir::State::Lists "{work}/lists";
Dir::Cache "{work}";
Debug::NoLocking "true";
Acquire::Languages "none";
#clear Acquire::IndexTargets::deb::DEP-11;
#clear APT::Update;
"""


def mirrors() -> list[tuple[str, str]]:
    """Return the address and the suite of each of Debian's sources that this machine uses."""
    fields = ("--format", "$(REPO_URI) $(RELEASE)", "Origin: Debian")
    lines = run([require("apt-get", "apt"), "indextargets", *fields]).splitlines()
    if not lines:
        raise PibeError("apt knows no Debian mirror to download from; run apt-get update")
    return sorted({(address, suite) for address, suite in map(str.split, lines)})


class Apt:
    """An apt that keeps its state in `work`. `sources` are the lines of its sources.list."""

    def __init__(self, work: Path, sources: Iterable[str]) -> None:
        self._work = work
        for name in ("none", "lists/partial", "archives/partial"):
            (work / name).mkdir(parents=True)
        (work / "sources.list").write_text("".join(f"{line}\n" for line in sources))
        (work / "apt.conf").write_text(_CONFIG.format(work=work))

    def run(self, program: str, *arguments: str) -> str:
        """Run apt-get or apt-cache, in `work`."""
        options = ("--config-file", str(self._work / "apt.conf"))
        command = [require(program, "apt"), *options, *arguments]
        return run(command, cwd=self._work, env={**os.environ, "LC_ALL": "C"})
