# SPDX-License-Identifier: GPL-2.0
"""Work in containers, which runs through the modules of the fleet kernels.

guest/host.sh builds the host and starts two containers, and guest/tests.c has the work. To use it:

    run_workload(kernel, containers.SETUP + containers.command(), files=containers.files(kernel))
"""

from pathlib import Path

from pibe.lab.guest_programs import Files, program
from pibe.lab.kernels.workspace import Kernel
from pibe.lab.workloads import workload

SUITE = "containers"

# In the order of loading.
MODULES = (
    *("loop", "crc16", "crc32c_generic", "mbcache", "jbd2", "ext4", "exportfs", "overlay"),
    *("llc", "stp", "bridge", "veth"),
    *("libcrc32c", "nfnetlink", "nf_defrag_ipv4", "nf_defrag_ipv6", "nf_conntrack", "nf_nat"),
    *("nf_tables", "nft_ct", "nft_nat", "nft_masq", "nft_chain_nat"),
)

# This script loads the modules and starts the containers. It prints nothing, and may run only once.
SETUP = f"""
    for module in {" ".join(MODULES)}; do insmod /lib/modules/$module.ko; done
    container-host
"""

_GUEST = Path(__file__).with_name("guest")


def command(divisor: int = 1) -> str:
    """Return the command that does the work, as workload.driver_command() does for the driver."""
    return f"container-driver {divisor} {SUITE}"


def programs() -> Files:
    """Return the guest's files that are the same for every kernel. They include the driver."""
    shared = [workload.SOURCES / "driver" / name for name in ("main.c", "fixtures.c")]
    driver = workload.compile_c("-static", "-DCONTAINERS", *shared, _GUEST / "tests.c")
    return {
        **workload.guest_programs(),
        **program("ip", "iproute2"),
        **program("mke2fs", "e2fsprogs"),
        **program("nft", "nftables"),
        "bin/container": _GUEST / "container.sh",
        "bin/container-driver": driver,
        "bin/container-host": _GUEST / "host.sh",
        "etc/nftables.conf": _GUEST / "nftables.conf",
    }


def files(kernel: Kernel) -> Files:
    """Return all that a guest of this kernel needs for SETUP and command()."""
    modules = {f"lib/modules/{name}.ko": kernel.modules / f"{name}.ko" for name in MODULES}
    return {**programs(), **modules}
