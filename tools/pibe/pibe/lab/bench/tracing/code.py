# SPDX-License-Identifier: GPL-2.0
"""Say what was at an address in one boot of a kernel, whether in vmlinux or in a module."""

from collections.abc import Container, Iterable
from functools import cached_property

from pibe.image import patches
from pibe.image.binary import Binary
from pibe.image.frames import Chain, Frames
from pibe.image.space import AddressSpace
from pibe.lab.bench.image import Image
from pibe.lab.kernels.workspace import Kernel

# A function belongs to the tracers if its source file starts with one of these.
TRACERS_SOURCES = (
    *("kernel/trace/", "kernel/bpf/", "kernel/kprobes.c"),
    *("arch/x86/kernel/kprobes/", "arch/x86/kernel/ftrace.c"),
)
# These stand for the function, in code that belongs to none.
SWITCHES, THUNKS, UNKNOWN = "(switches)", "(thunks)", "(no function)"


class Code:
    def __init__(self, kernel: Kernel, modules: str) -> None:
        """`modules` is that boot's /proc/modules. The kernel must have run without KASLR."""
        self._kernel = kernel
        self._module_lines = [line.split() for line in modules.splitlines()]

    @cached_property
    def _parts(self) -> dict[Binary, int]:
        """vmlinux and then each module, with what is added to its addresses at run time."""
        modules = {
            Binary(self._kernel.modules / f"{fields[0]}.ko"): int(fields[5], 16)
            for fields in self._module_lines
        }
        return {Binary(self._kernel.vmlinux): 0, **modules}

    @cached_property
    def _space(self) -> AddressSpace:
        (vmlinux, _), *modules = self._parts.items()
        space = AddressSpace(vmlinux)
        for module, address in modules:
            space.load(module, address)
        return space

    @cached_property
    def _frames(self) -> Frames:
        return Frames(self._space)

    @cached_property
    def gates(self) -> set[int]:
        return {site + bias for part, bias in self._parts.items() for site in patches.gates(part)}

    @cached_property
    def function_names(self) -> set[str]:
        return {function.name for part in self._parts for function in part.functions}

    def module_text_bytes(self) -> int:
        return sum(len(part.text) for part in self._parts if part.is_module)

    @cached_property
    def _texts(self) -> list[range]:
        return self._space.texts

    def _is_generated(self, address: int) -> bool:
        return not any(address in text for text in self._texts)

    def tracers_own(self, addresses: Iterable[int]) -> set[int]:
        """Return those addresses that are in trampolines, BPF programs or TRACERS_SOURCES."""
        return {
            address
            for address, chain in self._frames.look_up(addresses).items()
            if self._is_generated(address)
            or (chain and chain[0].function.startswith(TRACERS_SOURCES))
        }

    def place(self, address: int) -> str:
        """Return SYMBOL+OFFSET."""
        function = self._space.function_at(address)
        return f"{function.name}+{address - function.start:#x}" if function else f"{address:#x}"

    def owners(self, addresses: Iterable[int], functions: Container[str]) -> dict[int, str]:
        """Name the innermost of `functions` from whose source each instruction was compiled.

        The answer does not depend on what was inlined where, so it can be compared across kernels.
        """
        image = Image(self._kernel.vmlinux)
        regions = [(SWITCHES, each) for each in image.switches]
        regions += [(THUNKS, each) for each in image.thunks]

        def owner(address: int, chain: Chain) -> str:
            for name, extent in regions:
                if address in extent:
                    return name
            for frame in reversed(chain):
                if (name := frame.function.partition(":")[2]) in functions:
                    return name
            function = self._space.function_at(address)
            return function.name if function else UNKNOWN

        return {at: owner(at, chain) for at, chain in self._frames.look_up(addresses).items()}
