# SPDX-License-Identifier: GPL-2.0
"""Intel CPUs with various speculation controls, for described_cpu.py to imitate."""

from support.described_cpu import ArchCap, Cpu


def intel(model, arch_capabilities, *controls):
    # A guest is presumed to have BHI and ITS, whatever its model.
    features = ("spec_ctrl", "stibp", "arch_capabilities", *controls)
    return Cpu(f"Skylake-Client,model={model},-hypervisor", features, arch_capabilities)


EIBRS = ArchCap.IBRS_ALL | ArchCap.RDCL_NO | ArchCap.MDS_NO
SKYLAKE, ICE_LAKE, SAPPHIRE_RAPIDS = 94, 106, 143

LEGACY_IBRS = intel(SKYLAKE, ArchCap.RSBA)
EIBRS_ALONE = intel(ICE_LAKE, EIBRS | ArchCap.ITS_NO)
RRSBA_CONTROLLED = intel(SAPPHIRE_RAPIDS, EIBRS | ArchCap.RRSBA, "rrsba_ctrl", "bhi_ctrl")
RRSBA_UNCONTROLLED = intel(SAPPHIRE_RAPIDS, EIBRS | ArchCap.RRSBA)
ITS = intel(ICE_LAKE, EIBRS)
