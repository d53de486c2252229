// SPDX-License-Identifier: GPL-2.0
/*
 * Check the targets that the recorder reports. An arm is a direct jump that the
 * CPU may take by mistake, so a target gets one only if the text itself shows
 * that it is the start of a function or, for a return, the instruction after a
 * call.
 */
#include <kunit/visibility.h>
#include <linux/bug.h>
#include <linux/cache.h>
#include <linux/export.h>
#include <linux/unaligned.h>
#include <asm/insn.h>
#include <asm/text-patching.h>

#include "../endbr.h"
#include "jumpswitch.h"

unsigned long pibe_function_start(unsigned long address)
{
	const struct pibe_code_start *function = pibe_function_at(address);

	return function ? function->address : 0;
}
EXPORT_SYMBOL_IF_KUNIT(pibe_function_start);

static bool follows_call(unsigned long address)
{
	unsigned long at = pibe_function_start(address - 1);
	struct insn insn;

	if (!at)
		return false;

	do {
		if (insn_decode_kernel(&insn, (void *)at))
			return false;
		at += insn.length;
	} while (at < address);

	/* A return without arms is a call to the recorder, but nothing returns to it. */
	return at == address && insn.opcode.bytes[0] == CALL_INSN_OPCODE &&
	       address + insn.immediate.value != (unsigned long)pibe_return_miss;
}

bool pibe_may_target(const struct pibe_branch *branch, unsigned long target)
{
	const struct pibe_code_start *function;

	if (branch->type == PIBE_BRANCH_RETURN)
		return follows_call(target);

	function = pibe_function_at(target);
	if (!function)
		return pibe_claim_program(target);

	/* Assembly may take arguments in the flags, which a compare would change. */
	return function->is_c && function->address == (long)target &&
	       !pibe_misses_endbr((void *)target);
}

bool pibe_target_lives(const struct pibe_branch *branch, unsigned long target)
{
	/* A call may be the last instruction of its module. */
	if (branch->type == PIBE_BRANCH_RETURN)
		return pibe_function_at(target - 1);
	return pibe_function_at(target) || pibe_program_lives(target);
}

unsigned long pibe_callee_before(unsigned long return_address)
{
	unsigned long dest = return_address + get_unaligned((s32 *)return_address - 1);

	return pibe_function_start(dest) == dest ? dest : 0;
}
