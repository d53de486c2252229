# SPDX-License-Identifier: GPL-2.0
"""Find the compares of a pointer with a function's address that PIBE's promotion leaves.

If the promoted target is an empty function, its compare is the only trace of the call.
"""

from collections.abc import Iterator
from typing import NamedTuple

import iced_x86
from iced_x86 import Mnemonic

from pibe.image.code import Instruction
from pibe.image.space import AddressSpace, Function
from pibe.sampling.blocks import Block

_COMPARES = (iced_x86.Code.CMP_RM64_IMM32, iced_x86.Code.CMP_RAX_IMM32)
_COMPARE_SIZES = (6, 7)


class Guess(NamedTuple):
    address: int
    callee: Function
    hits: int


def find_guesses(space: AddressSpace, function: Function, blocks: list[Block]) -> Iterator[Guess]:
    def decode(instruction: Instruction) -> iced_x86.Instruction:
        content = function.binary.read(instruction.address - function.bias, instruction.size)
        return iced_x86.Decoder(64, content).decode()

    for block in blocks:
        for index, first in enumerate(block.instructions):
            if first.size not in _COMPARE_SIZES or (compare := decode(first)).code not in _COMPARES:
                continue
            pointer = compare.immediate(1) + function.bias
            callee = space.function_at(pointer)
            branch = next((i for i in block.instructions[index:] if i.conditional), None)
            if callee and callee.start == pointer and branch:
                taken = block.taken if branch is block.instructions[-1] else 0
                hits = {Mnemonic.JE: taken, Mnemonic.JNE: block.runs - taken}
                yield Guess(first.address, callee, hits.get(decode(branch).mnemonic, 0))
