// SPDX-License-Identifier: GPL-2.0
/*
 * The kernel generates some code before it has chosen a return thunk. That code
 * ends in a bare RET, and is in no table of return sites, so boot-time patching
 * misses it. This file finds those RETs and sends them to the thunk.
 */
#include <linux/cleanup.h>
#include <linux/ftrace.h>
#include <linux/init.h>
#include <linux/memory.h>
#include <linux/static_call.h>
#include <asm/nospec-branch.h>
#include <asm/text-patching.h>

#include "harden.h"

#define STATIC_CALL_TRAMPOLINE_ALIGN 4

/* sched_init() turns the static calls of the unused preemption modes into plain RETs. */
static void __init thunk_static_calls(void)
{
	for (u8 *tramp = __static_call_text_start; tramp < __static_call_text_end;
	     tramp += STATIC_CALL_TRAMPOLINE_ALIGN) {
		/* __static_call_fixup() ignores bytes that are not a trampoline. */
		if (*tramp == RET_INSN_OPCODE)
			__static_call_fixup(tramp, RET_INSN_OPCODE, NULL);
	}
}

/*
 * Trampolines exist this early if the command line has ftrace=. Each one ends
 * in a RET with room for a jump, followed by a pointer to its ftrace_ops.
 */
static void __init thunk_ftrace_trampolines(void)
{
#ifdef CONFIG_DYNAMIC_FTRACE
	struct ftrace_ops *ops;

	guard(mutex)(&text_mutex);
	do_for_each_ftrace_op(ops, ftrace_ops_list) {
		u8 *end = (u8 *)ops->trampoline + ops->trampoline_size;
		u8 *ret = end - sizeof(void *) - JMP32_INSN_SIZE;

		if ((ops->flags & FTRACE_OPS_FL_ALLOC_TRAMP) && *ret == RET_INSN_OPCODE)
			text_poke(ret, text_gen_insn(JMP32_INSN_OPCODE, ret, x86_return_thunk),
				  JMP32_INSN_SIZE);
	} while_for_each_ftrace_op(ops);
#endif
}

void __init pibe_thunk_early_code(void)
{
	thunk_static_calls();
	thunk_ftrace_trampolines();
}
