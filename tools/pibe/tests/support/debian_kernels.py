# SPDX-License-Identifier: GPL-2.0
"""Debian's own kernels with their debug packages, unpacked in the build directory."""

import re
import tempfile
from pathlib import Path

from pibe.lab import apt
from pibe.lab.kernels.workspace import Kernel
from pibe.support.programs import require, run

# It has the smallest debug package.
_FLAVOUR = "cloud-amd64"
_KVM = ("irqbypass", "kvm", "kvm-amd")


def fetch(suite, workspace):
    """Return the suite's kernel, with KVM's modules alone. The first call downloads some 400 MB."""
    kernel = Kernel(workspace.root / "packages" / f"linux-{suite}")
    if not kernel.directory.exists():
        kernel.directory.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".download-", dir=kernel.directory.parent) as work:
            _arrange(_unpack(suite, Path(work)), Kernel(Path(work, "kernel")))
            Path(work, "kernel").rename(kernel.directory)
    return kernel


def _unpack(suite, work):
    mirror = next(address for address, its in apt.mirrors() if not its.endswith("-security"))
    private = apt.Apt(work, [f"deb {mirror} {suite} main"])
    private.run("apt-get", "update", "--error-on=any")
    needs = private.run("apt-cache", "depends", f"linux-image-{_FLAVOUR}-dbg")
    release = re.search(r"linux-image-(\d\S*)-dbg", needs)[1]
    # Newer suites have the image in a package apart from the modules.
    binary = private.run("apt-cache", "pkgnames", f"linux-binary-{release}").split()
    image = binary[0] if binary else f"linux-image-{release}"
    private.run("apt-get", "download", image, f"linux-image-{release}-dbg")
    for archive in work.glob("*.deb"):
        run([require("dpkg-deb", "dpkg"), "--extract", archive, work / "root"])
    return work / "root"


def _arrange(root, kernel):
    kernel.modules.mkdir(parents=True)
    debug = root / "usr/lib/debug"
    next(root.rglob("vmlinuz*")).rename(kernel.image)
    next(debug.glob("boot/vmlinux-*")).resolve().rename(kernel.vmlinux)
    for name in _KVM:
        next(debug.rglob(f"{name}.ko")).rename(kernel.modules / f"{name}.ko")
