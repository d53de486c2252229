# SPDX-License-Identifier: GPL-2.0
"""Find where a BPF program or a tracer's trampoline ends. kallsyms gives only its start."""

from collections.abc import Callable

from iced_x86 import DecoderError

from pibe.verify.branches import FALLS_THROUGH
from pibe.verify.text import decoder

Reader = Callable[[int, int], bytes]
"""Returns so many bytes from an address."""

_FIRST_READ_BYTES = 4096


def read_code(read: Reader, start: int, limit: int) -> bytes:
    """Return the code from `start` to its last instruction that can run, which is before `limit`.

    What follows may be data, or the header of another program.
    """
    size = _FIRST_READ_BYTES
    while True:
        code = read(start, min(size, limit - start))
        end = _find_end(code, start, limit)
        if end is not None:
            return code[: end - start]
        # Code that has been freed meanwhile reads as zeroes.
        if len(code) < size or not any(code[size // 2 :]):
            return code
        size *= 2


def _find_end(code: bytes, start: int, limit: int) -> int | None:
    furthest = start
    instructions = decoder(code, start)
    for each in instructions:
        if instructions.last_error == DecoderError.NO_MORE_BYTES:
            break
        if not each.is_call_near and furthest < each.near_branch_target < limit:
            furthest = each.near_branch_target
        if each.flow_control not in FALLS_THROUGH and each.next_ip > furthest:
            return each.next_ip
    return None
