// SPDX-License-Identifier: GPL-2.0
/*
 * A thunk that was interrupted must not resume; <asm/pibe_interrupt.h> explains
 * why, and repairs the simple cases in assembly. This file handles the cases
 * that need the saved registers, by moving pt_regs on to the branch's target.
 */
#include <linux/array_size.h>
#include <linux/compiler.h>
#include <linux/unaligned.h>
#include <asm/nospec-branch.h>
#include <asm/pibe.h>
#include <asm/ptrace.h>
#include <asm/text-patching.h>

#include "harden.h"

/*
 * Returns the saved value of a register. @reg is its number in the instruction
 * encoding, which is also its index in each array of thunks.
 */
noinstr unsigned long pibe_saved_register(const struct pt_regs *regs, unsigned int reg)
{
	static const u8 offsets[PIBE_NR_REGISTERS] = {
		offsetof(struct pt_regs, ax),  offsetof(struct pt_regs, cx),
		offsetof(struct pt_regs, dx),  offsetof(struct pt_regs, bx),
		offsetof(struct pt_regs, sp),  offsetof(struct pt_regs, bp),
		offsetof(struct pt_regs, si),  offsetof(struct pt_regs, di),
		offsetof(struct pt_regs, r8),  offsetof(struct pt_regs, r9),
		offsetof(struct pt_regs, r10), offsetof(struct pt_regs, r11),
		offsetof(struct pt_regs, r12), offsetof(struct pt_regs, r13),
		offsetof(struct pt_regs, r14), offsetof(struct pt_regs, r15),
	};

	return *(const unsigned long *)((const void *)regs + offsets[reg]);
}

static __always_inline void finish_retpoline(const struct pibe_retpolines *array,
					     struct pt_regs *regs)
{
	unsigned long distance = regs->ip - (unsigned long)array->start;
	unsigned long reg = distance >> array->order;
	unsigned int offset = distance - (reg << array->order);

	if (!array->start || reg >= PIBE_NR_REGISTERS)
		return;

	/* The register holds the target, both before and after the thunk stores it. */
	if (offset == array->store || offset == array->store + PIBE_STORE_TARGET_SIZE) {
		regs->ip = pibe_saved_register(regs, reg);
		regs->sp += sizeof(long);
	}
}

/*
 * A switch sets no trap, so it could resume safely. But a return switch drops
 * the return address just before its last jump, and no unwinder could find the
 * caller at that instruction. So take the jump on its behalf.
 */
static __always_inline void finish_switch(struct pt_regs *regs)
{
	const u8 *ip = (u8 *)regs->ip;

	if (ip[0] == JMP32_INSN_OPCODE &&
	    (get_unaligned((u64 *)(ip - sizeof(u64))) >> 24) == PIBE_DROP_RETURN)
		regs->ip += JMP32_INSN_SIZE + get_unaligned((s32 *)(ip + 1));
}

noinstr void pibe_finish_thunk(struct pt_regs *regs)
{
	if (pibe_in_switch(regs->ip)) {
		finish_switch(regs);
		return;
	}

	/* A finished retpoline may lead into a thunk, but only to its start. */
	for (int i = 0; i < ARRAY_SIZE(pibe_state.retpolines); i++)
		finish_retpoline(&pibe_state.retpolines[i], regs);
}
