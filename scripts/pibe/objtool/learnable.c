// SPDX-License-Identifier: GPL-2.0
/*
 * Write the list that JumpSwitches need: the functions of a file, and the
 * branches in them that the kernel may patch while it runs.
 */

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include <linux/kernel.h>

#include "entries.h"
#include "learnable.h"

/*
 * The sections that may be patched while the kernel runs. Entry text, noinstr
 * text and the thunks may not, because the handler of the INT3 that live
 * patching plants runs through them itself.
 */
static const char *const live_text[] = {
	".text", ".text.[!.]*", ".sched.text", ".spinlock.text", ".softirqentry.text",
};

bool may_patch_live(const struct function *function)
{
	for (size_t i = 0; i < ARRAY_SIZE(live_text); i++) {
		if (!fnmatch(live_text[i], function->symbol->sec->name, 0))
			return true;
	}
	return false;
}

static void list_branches(struct entries *list, const struct call_graph *graph,
			  const struct function *function)
{
	struct branch *b;

	for_each_branch_in(graph, function, b) {
		if (b->way != WAY_THUNK || b->replaceable || (b->op != OP_RETURN && !function->is_c))
			continue;
		add_entry(list, b->at, (struct pibe_plan_entry){
			.type = b->op == OP_RETURN ? PIBE_PLAN_RETURN : PIBE_PLAN_CALL,
			.detail = b->len,
			.weight = function->saves_registers ? PIBE_ARM_ALL_REGISTERS : 0,
		});
	}
}

/*
 * Leave out the symbols that name a function's padding, which no call leads to,
 * and the thunks, which are never the real target of a call.
 */
static bool is_worth_listing(const struct symbol *symbol)
{
	return fnmatch("__pfx_*", symbol->name, 0) && fnmatch("__cfi_*", symbol->name, 0) &&
	       fnmatch(".text..__x86.*", symbol->sec->name, 0);
}

int list_learnable(const struct call_graph *graph)
{
	struct entries list = {};

	for (const struct function *f = graph->functions; f < graph->functions + graph->nr_functions;
	     f++) {
		if (!is_worth_listing(f->symbol))
			continue;
		add_entry(&list, function_start(f), (struct pibe_plan_entry){
			.type = PIBE_PLAN_FUNCTION,
			.detail = f->is_c && !f->saves_registers ? PIBE_FUNCTION_IS_C : 0,
			.weight = min_t(unsigned int, f->symbol->len, UINT16_MAX),
		});
		if (f->switchable && may_patch_live(f))
			list_branches(&list, graph, f);
	}
	return write_entries(graph->branches->elf, PIBE_LEARNABLE_SECTION, &list);
}
