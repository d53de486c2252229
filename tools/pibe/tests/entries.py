# SPDX-License-Identifier: GPL-2.0
"""The entries of "make test-full". Each is a pytest marker and a make target, test-NAME."""

# All that "make test" may build.
DEMO_KERNELS = ("baseline", "defended", "profile", "pibe")

# The kernels that each entry's tests use. Those that share the demo's objects come first.
ENTRIES = {
    "packages": DEMO_KERNELS,
    "report": ("pibe",),
    "defences": (*DEMO_KERNELS, "retpoline-only", "return-only", "lvi-only"),
    "profiles": ("defended", "pibe", "misled", "reordered"),
    "sampling": (*DEMO_KERNELS, "sampled", "timed", "tracing-baseline", "tracing"),
    "jumpswitch": (
        "baseline",
        "pibe",
        "jumpswitch",
        "pibe-jumpswitch",
        "gcc",
        "tracing-jumpswitch",
    ),
    "apps": (
        *("baseline", "profile", "apps-pibe", "apps-paper", "apps-llvm-pgo", "jumpswitch"),
        *("nginx-pibe", "dbench-pibe"),
    ),
    "debug": ("debug-profile", "debug"),
    "llvm19": ("debug-profile", "debug"),
    "tracing": ("pibe", "tracing-baseline", "tracing"),
    "fleet": ("fleet-baseline", "fleet-profile", "fleet"),
    "upstream": ("tracing-baseline", "tracing"),
    "defconfig": ("defconfig-baseline", "defconfig-profile", "defconfig-pibe"),
}
