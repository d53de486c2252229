# SPDX-License-Identifier: GPL-2.0
"""Map the run-time addresses of a sampled kernel to functions in its vmlinux and its modules."""

from bisect import bisect_right, insort
from dataclasses import dataclass, field
from functools import cache

from pibe.image import landmarks, thunk_list
from pibe.image.binary import Binary

# The passages of landmarks.h can miss these two. One passage ends where the return thunk starts,
# and a kernel that has no return thunk may have no passage at all.
_THUNKS = (thunk_list.LINKED_INDIRECT_THUNKS, thunk_list.LINKED_RETURN_THUNK)
# With its RET patched into a jump, a thunk can outgrow its symbol's size.
_THUNK_BYTES = 16

# What stands before a function: kCFI's type, FineIBT's check or a call-depth thunk.
PREAMBLES = ("__cfi_", "__pfx_")

# Tracers divert a function's entry or its return to these, so no call from C leads to one.
_TRACERS = (
    *("__fentry__", "ftrace_caller", "ftrace_regs_caller", "ftrace_graph_caller"),
    *("return_to_handler", "arch_rethook_trampoline", "__kretprobe_trampoline"),
    "kretprobe_trampoline",
)


@dataclass(frozen=True, eq=False)
class Function:
    """A function at its run-time address. An AddressSpace makes only one object for each."""

    name: str
    """Its symbol."""
    start: int
    end: int
    binary: Binary = field(repr=False)
    bias: int = field(repr=False)
    """What to add to an address in `binary` to get the run-time address."""

    @property
    def is_tracer(self) -> bool:
        return self.name in _TRACERS


class AddressSpace:
    """A vmlinux and its modules as they were loaded. All addresses here are run-time addresses."""

    def __init__(self, vmlinux: Binary, offset: int = 0) -> None:
        """`offset` is how far KASLR moved the kernel."""
        vmlinux.check_resolvable()
        self.vmlinux = vmlinux
        self.offset = offset
        self._loaded = [(vmlinux.text.start + offset, vmlinux, offset)]
        self._function = cache(Function)
        self._functions: dict[int, Function | None] = {}
        self._last: Function | None = None
        self.vm_exits: list[range] = []
        """The code in which the CPU comes back from a guest."""
        self._find_vm_exits(vmlinux, offset)

    def load(self, module: Binary, address: int) -> None:
        """Add a module whose text starts at `address`, as /proc/modules gives it."""
        module.check_resolvable()
        insort(self._loaded, (address, module, address), key=lambda loaded: loaded[0])
        self._functions.clear()
        self._find_vm_exits(module, address)

    def _find_vm_exits(self, binary: Binary, bias: int) -> None:
        for name in landmarks.vm_exits():
            start = binary.address_of(name)
            if start is not None and (function := binary.function_at(start)):
                self.vm_exits.append(_moved(range(start, function.address + function.size), bias))

    @property
    def texts(self) -> list[range]:
        return [_moved(binary.text, bias) for _, binary, bias in self._loaded]

    @property
    def thunks(self) -> list[range]:
        """Thunks, switch stubs and static calls' trampolines. The ranges may overlap."""
        extents = [self.between(*ends) for ends in landmarks.passages()]
        for name in (*_THUNKS, *thunk_list.outliers()):
            for symbol in self.vmlinux.symbols.get(name, ()):
                start = symbol.address + self.offset
                extents.append(range(start, start + max(symbol.size, _THUNK_BYTES)))
        for _, binary, bias in self._loaded:
            extents.append(_moved(binary.section(".static_call.text"), bias))
        return [extent for extent in extents if extent]

    @property
    def entry_text(self) -> range:
        """Where system calls, interrupts and exceptions arrive."""
        return self.between("__entry_text_start", "__entry_text_end")

    def between(self, first: str, end: str) -> range:
        """Return the addresses between two symbols of vmlinux."""
        return _moved(self.vmlinux.between(first, end), self.offset)

    def address_of(self, exported: str) -> int | None:
        for _, binary, bias in self._loaded:
            for symbol in binary.symbols.get(exported, ()):
                if symbol.is_global:
                    return symbol.address + bias
        return None

    def function_at(self, address: int) -> Function | None:
        """Return the function at `address`. That may be in its preamble, before `start`."""
        # Addresses mostly come in order, so the last function often answers again.
        if self._last and self._last.start <= address < self._last.end:
            return self._last
        if address not in self._functions:
            self._functions[address] = self._find_function(address)
        self._last = self._functions[address]
        return self._last

    def _find_function(self, address: int) -> Function | None:
        index = bisect_right(self._loaded, address, key=lambda loaded: loaded[0]) - 1
        _, binary, bias = self._loaded[max(index, 0)]
        symbol = binary.function_at(address - bias) if address - bias in binary.text else None
        if symbol and symbol.name.startswith(PREAMBLES):
            symbol = binary.function_at(symbol.address + symbol.size)
        if symbol is None:
            return None
        start = symbol.address + bias
        return self._function(symbol.name, start, start + symbol.size, binary, bias)


def _moved(extent: range, distance: int) -> range:
    return range(extent.start + distance, extent.stop + distance)
