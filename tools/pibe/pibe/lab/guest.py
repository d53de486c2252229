# SPDX-License-Identifier: GPL-2.0
"""Run a shell script on a kernel under QEMU's emulator, and bring back what it wrote."""

import os
import re
import shutil
import subprocess
import tarfile
import tempfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from elftools.elf.elffile import ELFFile

from pibe.support.errors import PibeError
from pibe.support.programs import require, run

_INIT = Path(__file__).with_name("guest_init.sh")

# The guest's clock follows its instruction count and its random numbers are seeded, so that
# interrupts land on the same instructions in every run. Idle time is skipped.
_REPRODUCIBLE = ("-icount", "shift=0,sleep=off", "-rtc", "base=2025-01-01,clock=vm", "-seed", "1")

# A splat is a kernel's report of a warning, bug or oops. The pattern must match at the start of a
# line, because healthy kernels print such lines as "RETBleed: WARNING: ...".
_SPLAT = re.compile(
    r"^(?:\[[^\]\n]*\] ?)*"
    r"(?:WARNING:|BUG:|kernel BUG at|Oops|Kernel panic|UBSAN:|CFI failure|watchdog: BUG:"
    r"|INFO: task .* blocked|rcu: INFO: .* stall).*",
    re.MULTILINE,
)

# The dump of code marks the byte at the instruction pointer, which is the one after the INT3.
_BREAKPOINT_OOPS = re.compile(r"Oops: int3:.*?Code: [0-9a-f ]*(?P<opcode>\w\w) <", re.DOTALL)


def find_splats(console: str) -> list[str]:
    """Return the first line of each warning, bug or oops in a kernel's log."""
    return _SPLAT.findall(console)


@dataclass(frozen=True)
class Result:
    """What a guest reported."""

    console: str
    """The kernel's log."""
    output: str
    """The script's standard output and error."""
    status: int
    """The script's exit status."""
    files: dict[str, bytes]
    """What the script left under /out, by relative path."""

    @property
    def splats(self) -> list[str]:
        return find_splats(self.console)

    def check(self) -> "Result":
        """Return this result if the script succeeded on a kernel that did not complain."""
        if self.splats:
            raise GuestError(f"the kernel reported {self.splats[0]!r}", self.console, self.output)
        if self.status:
            raise GuestError(f"the script ended with status {self.status}", "", self.output)
        return self


class GuestError(PibeError):
    """A guest crashed, hung or failed. Its logs are attached, and quoted in the message."""

    def __init__(self, cause: str, console: str, output: str) -> None:
        splat = _SPLAT.search(console)
        excerpt = (
            console[splat.start() :].splitlines()[:60] if splat else console.splitlines()[-20:]
        )
        super().__init__("\n".join([f"guest: {cause}", *output.splitlines()[-20:], *excerpt]))
        self.console = console
        self.output = output

    def met_stale_breakpoint(self) -> bool:
        """Tell whether the guest died of an INT3 that was no longer in its memory.

        With parallel CPUs, QEMU can run an old translation of text that another CPU has just
        patched. Even a stock kernel then crashes now and then, on a static key that flips at boot.
        """
        oops = _BREAKPOINT_OOPS.search(self.console)
        return oops is not None and oops["opcode"] != "cc"


def plugin_argument(plugin: Path, *options: str) -> str:
    """Return the argument of QEMU's -plugin, in which a comma is escaped by doubling it."""
    return ",".join(option.replace(",", ",,") for option in (f"file={plugin}", *options))


def boot(
    image: Path,
    script: str,
    *,
    files: Mapping[str, Path | bytes] | None = None,
    cpu: str = "max",
    cpus: int = 1,
    memory: int = 512,
    cmdline: str = "",
    plugin: str | None = None,
    qemu_args: Sequence[str] = (),
    reproducible: bool = False,
    parallel: bool = False,
    kvm: bool = False,
    timeout: float = 300,
) -> Result:
    """Boot the bzImage `image` and run `script` as root under `sh -e`, starting in /.

    `files` maps paths in the guest to content, or to files and directories of the host. The guest
    has busybox, the usual file systems, debugfs and a loopback interface. The module guest_programs
    supplies other programs. `memory` is in MiB, and must have room for `files`. `plugin` is the
    argument of QEMU's -plugin, and `qemu_args` are further options for QEMU.

    A `reproducible` guest executes the same instructions in every run, and must have one CPU. With
    `kvm` the guest runs on the real CPU, so it can have no plugin and is not reproducible. Emulated
    CPUs take turns, unless they are `parallel`; see met_stale_breakpoint().

    Raises GuestError, with the logs so far, unless the guest reports within `timeout` seconds.
    """
    if not image.is_file():
        raise PibeError(f"{image} does not exist; 'pibe demo' builds the kernels")
    if reproducible and cpus != 1:
        raise ValueError("a reproducible guest has one CPU")
    if not reproducible:
        # At boot the kernel checks that timer interrupts arrive. On a busy host they can come too
        # late, and the kernel would panic.
        cmdline = f"no_timer_check {cmdline}"

    with tempfile.TemporaryDirectory(prefix="pibe-guest-") as scratch:
        work = Path(scratch)
        _pack_initramfs(work, {**(files or {}), "script": script.encode()})
        command = [
            # QEMU must not outlive this process, even if that is killed.
            *(require("setpriv", "util-linux"), "--pdeathsig", "KILL"),
            require("qemu-system-x86_64", "qemu-system-x86"),
            *("-accel", "kvm" if kvm else f"tcg,thread={'multi' if parallel else 'single'}"),
            *("-nodefaults", "-no-user-config", "-display", "none", "-no-reboot"),
            # Without ACPI the kernel learns of one CPU per socket.
            *("-cpu", cpu, "-smp", f"{cpus},sockets={cpus}", "-m", str(memory)),
            *("-kernel", str(image.resolve()), "-initrd", "initramfs"),
            *("-append", f"console=ttyS0 panic=-1 {cmdline}"),
            *("-serial", "file:console", "-serial", "file:output", "-serial", "file:report"),
            *(_REPRODUCIBLE if reproducible else ()),
            *(("-plugin", plugin) if plugin else ()),
            *qemu_args,
        ]
        try:
            run(command, cwd=work, timeout=timeout)
        except subprocess.TimeoutExpired:
            raise GuestError(f"no report after {timeout:g} seconds", *_read_logs(work)) from None
        return _read_report(work)


def _static_busybox() -> Path:
    busybox = Path(require("busybox", "busybox-static"))
    with busybox.open("rb") as file:
        if any(ELFFile(file).iter_segments("PT_INTERP")):
            raise PibeError(f"{busybox} needs shared libraries; install the package busybox-static")
    return busybox


def _pack_initramfs(work: Path, files: Mapping[str, Path | bytes]) -> None:
    root = work / "root"
    busybox = _static_busybox()
    for name, source in {"init": _INIT.read_bytes(), "bin/busybox": busybox, **files}.items():
        target = root / name.lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(source, bytes):
            target.write_bytes(source)
            target.chmod(0o755)
        elif source.is_dir():
            shutil.copytree(source, target, dirs_exist_ok=True)
        else:
            shutil.copy(source, target)
    paths = sorted(root.rglob("*"))
    for path in paths:
        # The kernel parses each file's date. Another date could take another number of
        # instructions, and so move every later interrupt of a reproducible guest.
        os.utime(path, (0, 0))
    names = "".join(f"{path.relative_to(root)}\n" for path in paths)
    cpio = [require("cpio", "cpio"), "--create", "--format=newc", "--owner=0:0", "--reproducible"]
    run([*cpio, "-O", "../initramfs"], cwd=root, stdin=names)


def _read_logs(work: Path) -> tuple[str, str]:
    console, output = (work / "console", work / "output")
    return console.read_text(errors="replace"), output.read_text(errors="replace")


def _read_report(work: Path) -> Result:
    console, output = _read_logs(work)
    try:
        # Unlike tarfile, which stops at the last member, zlib checks the length and the CRC.
        archive = work / "report.tar"
        archive.write_bytes(zlib.decompress((work / "report").read_bytes(), wbits=31))
    except zlib.error:
        raise GuestError("it stopped before it reported", console, output) from None
    with tarfile.open(archive) as tar:
        files = {member.name: file.read() for member in tar if (file := tar.extractfile(member))}
    status = int(files.pop("status"))
    return Result(console, output, status, {k.removeprefix("out/"): v for k, v in files.items()})
