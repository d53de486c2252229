# SPDX-License-Identifier: GPL-2.0
"""The instructions that both thunks and switch stubs are made of."""

from typing import Any

from iced_x86 import Code, Instruction, OpKind, Register, RegisterExt

WORD_BYTES = 8

# A member of Register. iced_x86 exports no type for them.
RegisterId = Any


def number_of(register: RegisterId) -> int | None:
    """Return the encoding of the general register that this one is, or is a part of."""
    if not RegisterExt.is_gpr(register):
        return None
    return RegisterExt.number(RegisterExt.full_register(register))


def is_plain_memory(instruction: Instruction) -> bool:
    """Is an operand OFFSET(%REG), in the flat address space?"""
    return (
        OpKind.MEMORY in (instruction.op0_kind, instruction.op1_kind)
        and instruction.memory_index == Register.NONE
        and instruction.memory_segment not in (Register.FS, Register.GS)
    )


def addresses_stack(instruction: Instruction, offset: int = 0) -> bool:
    operand = instruction.memory_base, instruction.memory_displacement
    return is_plain_memory(instruction) and operand == (Register.RSP, offset)


def drops_word(instruction: Instruction) -> bool:
    """lea 8(%rsp), %rsp"""
    return (
        instruction.code == Code.LEA_R64_M
        and instruction.op0_register == Register.RSP
        and addresses_stack(instruction, WORD_BYTES)
    )
