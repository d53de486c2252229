// SPDX-License-Identifier: GPL-2.0
/*
 * Track the BPF programs that a call may be switched to. objtool cannot know of
 * them, so the JIT registers each one.
 *
 * Any user can free a socket filter, and removing its arm interrupts every CPU.
 * So a program that may have arms is not freed at once. It waits for the end of
 * the learner's epoch, when one round of patching removes the arms of all such
 * programs.
 */
#include <linux/filter.h>
#include <linux/xarray.h>
#include <asm/pibe.h>

#include "jumpswitch.h"

#define UNUSED		xa_mk_value(0)
#define CLAIMED		xa_mk_value(1)
#define WAITING		XA_MARK_0
#define CONDEMNED	XA_MARK_1

/*
 * Indexed by entry point. The value is UNUSED, CLAIMED once an arm may lead
 * there, or the program itself while it waits to be freed.
 */
static DEFINE_XARRAY(programs);

/* Skip subprograms: the JIT may compile them again, and no C code calls them. */
void pibe_add_program(const struct bpf_prog *prog)
{
	if (!prog->is_func)
		xa_store(&programs, (unsigned long)prog->bpf_func, UNUSED, GFP_KERNEL);
}

/* Returns true if the JIT must not free @prog yet. It will be asked to again. */
bool pibe_keep_program(struct bpf_prog *prog)
{
	unsigned long entry = (unsigned long)prog->bpf_func;
	bool keep;

	xa_lock(&programs);
	keep = xa_load(&programs, entry) == CLAIMED;
	/* Replacing an entry takes no memory. */
	__xa_store(&programs, entry, keep ? prog : NULL, 0);
	if (keep)
		__xa_set_mark(&programs, entry, WAITING);
	xa_unlock(&programs);

	if (keep)
		pibe_await_epoch();
	return keep;
}

bool pibe_claim_program(unsigned long entry)
{
	lockdep_assert_held(&pibe_jumpswitch_lock);
	return xa_is_value(xa_cmpxchg(&programs, entry, UNUSED, CLAIMED, 0));
}

bool pibe_program_lives(unsigned long entry)
{
	return xa_load(&programs, entry) == CLAIMED;
}

/*
 * Mark the waiting programs as the batch to free. A program that starts to wait
 * after this may still have arms, and so is left for the next batch.
 */
bool pibe_condemn_programs(void)
{
	struct bpf_prog *prog;
	unsigned long entry;

	xa_for_each_marked(&programs, entry, prog, WAITING)
		xa_set_mark(&programs, entry, CONDEMNED);
	return xa_marked(&programs, CONDEMNED);
}

void pibe_free_programs(void)
{
	struct bpf_prog *prog;
	unsigned long entry;

	xa_for_each_marked(&programs, entry, prog, CONDEMNED) {
		bpf_jit_free(prog);
		cond_resched();
	}
}
