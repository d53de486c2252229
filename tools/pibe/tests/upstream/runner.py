# SPDX-License-Identifier: GPL-2.0
"""Run a suite's commands in guests, and keep the outcomes so that a later run resumes."""

import hashlib
import json
import re
import shlex
from dataclasses import asdict, dataclass, field
from pathlib import Path

from pibe.lab import guest
from pibe_kbuild.atomic import write_atomically
from upstream.outcome import Outcome

# The kernel's log is written synchronously, so its marks survive a crash.
_HARNESS = """
mkdir -p /etc /run /var/run /dev/pts /dev/shm /usr/bin /sbin
echo root:x:0:0::/:/bin/sh >/etc/passwd
ln -s /proc/self/fd /dev/fd
ln -s /bin/env /usr/bin/env
mount -t tmpfs tmpfs /dev/shm
mount -t devpts devpts /dev/pts || true

step() {
    echo "@@ begin $1" >/dev/kmsg
    printf '\\n@@ begin %s\\n' $1
    read -r start _ </proc/uptime
    status=0
    setsid timeout -s KILL 240 sh -c "$2" || status=$?
    read -r end _ </proc/uptime
    # Whatever it left behind in this guest must not disturb the next command.
    kill -KILL -1 2>/dev/null || true
    stty -F /dev/ttyS1 raw
    echo "@@ end $status $start $end" >/dev/kmsg
}
"""
_BEGIN = re.compile(r"@@ begin (\d+)\n")
_END = re.compile(r"@@ end (\d+) (\S+) (\S+)\n")
_GUEST_SECONDS = 3600
# A task that oopses may keep a lock, on which every later command would hang.
_CMDLINE = "ignore_loglevel log_buf_len=1M oops=panic"


@dataclass(frozen=True)
class Suite:
    name: str
    commands: list
    files: dict = field(default_factory=dict)
    setup: str = ""
    """Runs in each guest, before the commands."""
    cpu: str = "max"
    cpus: int = 1
    """With one, the guest's clock counts instructions, so the host's load decides no verdict."""


class Runner:
    """Runs one suite's commands on one kernel. comparison.compare() calls it as its `run`."""

    def __init__(self, suite, kernel, results):
        self._suite = suite
        self._image = kernel.image
        self._files = {"modules": kernel.modules, **suite.files}
        settings = repr((_HARNESS, _CMDLINE, suite.setup, suite.cpu, suite.cpus)).encode()
        inputs = fingerprint({"image": kernel.image, "settings": settings, **self._files})
        self.directory = results / suite.name / f"{kernel.name}-{inputs}"

    def __call__(self, commands, attempt):
        path = self.directory / f"{attempt}.json"
        saved = json.loads(path.read_text()) if path.exists() else {}
        # A guest that crashes takes one command with it, and the next guest runs the rest.
        while remaining := [command for command in commands if command not in saved]:
            outcomes = self._boot(remaining, attempt)
            saved |= {command: asdict(outcome) for command, outcome in outcomes}
            self.directory.mkdir(parents=True, exist_ok=True)
            write_atomically(path, json.dumps(saved, indent=1).encode())
        return {command: Outcome(**saved[command]) for command in commands}

    def _boot(self, commands, attempt):
        suite = self._suite
        steps = [f"step {index} {shlex.quote(command)}" for index, command in enumerate(commands)]
        # Without this, interrupts and random numbers would be the same in every attempt.
        shift = f"head -c {attempt * 100_000} /dev/urandom >/dev/null"
        try:
            logs = guest.boot(
                self._image,
                "\n".join([_HARNESS, suite.setup, shift, *steps]),
                files=self._files,
                cpu=suite.cpu,
                cpus=suite.cpus,
                reproducible=suite.cpus == 1,
                memory=1024,
                cmdline=_CMDLINE + " noapictimer" * (suite.cpus == 1),
                timeout=_GUEST_SECONDS,
            )
        except guest.GuestError as error:
            logs = error
        outcomes = split(logs.console, logs.output)
        if not outcomes:
            raise guest.GuestError(f"{suite.name} did not start", logs.console, logs.output)
        return zip(commands, outcomes, strict=False)


def split(console, output):
    """Return the Outcome of each command that began. The boot log goes with the first."""
    boot, *parts = _BEGIN.split(console)
    _, *texts = _BEGIN.split(output)
    outputs = dict(zip(texts[::2], texts[1::2], strict=True))
    outcomes = []
    for index, part in zip(parts[::2], parts[1::2], strict=True):
        log = part if outcomes else boot + part
        end = _END.search(log)
        status, seconds = (int(end[1]), float(end[3]) - float(end[2])) if end else (None, 0)
        outcomes.append(Outcome(status, outputs.get(index, ""), log, seconds))
    return outcomes


def fingerprint(files):
    digest = hashlib.sha256()
    for name, source in sorted(files.items()):
        if isinstance(source, Path) and source.is_dir():
            source = fingerprint({path.name: path for path in source.iterdir()}).encode()
        content = source if isinstance(source, bytes) else source.read_bytes()
        digest.update(f"{name} {len(content)}\n".encode() + content)
    return digest.hexdigest()[:16]
