// SPDX-License-Identifier: GPL-2.0
/*
 * A live patch may switch a task to the new code only while the task is outside
 * the old function. Its copies and slow paths are that function too, although
 * they lie outside the addresses that livepatch knows of.
 */

#include <linux/cleanup.h>
#include <linux/kallsyms.h>
#include <linux/module.h>
#include <linux/pibe.h>
#include <linux/rcupdate.h>

#include "tables.h"

static bool names(const struct pibe_table *table, unsigned long start, unsigned long size,
		  unsigned long function)
{
	pibe_for_each_row(row, table, start, size) {
		if (pibe_to(row) == function)
			return true;
	}
	return false;
}

/* Does the function or slow path around @addr have any code of @function? */
static bool has_code_of(const struct pibe_tables *tables, unsigned long addr,
			unsigned long function)
{
	const struct pibe_row *part;
	unsigned long size, offset;

	if (!kallsyms_lookup_size_offset(addr, &size, &offset))
		return true;
	if (names(&tables->openers, addr - offset, size, function))
		return true;

	/* A slow path may have been split from a copy whose gate stayed behind. */
	part = pibe_find_part(tables, addr - offset);
	return part && pibe_to(part) != pibe_from(part) &&
	       (pibe_to(part) == function || has_code_of(tables, pibe_to(part), function));
}

/* Where the rows of the call that returns to @addr are from, or 0 if there are none. */
static unsigned long find_call(const struct pibe_tables *tables, unsigned long addr)
{
	const struct pibe_row *call = pibe_first_row(&tables->calls, addr);

	/* The compiler may put a few instructions between a call and that place. */
	if (call < tables->calls.end && arch_pibe_runs_straight(addr, pibe_from(call)))
		return pibe_from(call);
	return 0;
}

static bool is_unfinished_at(const struct pibe_tables *tables, unsigned long addr,
			     unsigned long function)
{
	unsigned long call = find_call(tables, addr);

	if (call)
		return names(&tables->calls, call, 1, function);

	/*
	 * The task was preempted or took a fault, so assume the worst; livepatch will try
	 * again. Or it is in a call that never returns, and @addr may be past that
	 * function's last byte.
	 */
	return has_code_of(tables, addr, function) || has_code_of(tables, addr - 1, function);
}

bool pibe_has_finished(unsigned long addr, unsigned long function)
{
	const struct pibe_tables *tables;
	unsigned long call;

	guard(rcu)();
	tables = pibe_tables_of(addr);
	/* A patch's own text is freed after the transition, finished or not. */
	if (!tables || (tables->mod && is_livepatch_module(tables->mod)))
		return false;
	call = find_call(tables, addr);
	return call && !names(&tables->calls, call, 1, function);
}

bool pibe_stack_has_copy(const unsigned long *entries, unsigned int nr_entries,
			 unsigned long function)
{
	const struct pibe_tables *tables;

	guard(rcu)();
	tables = pibe_tables_of(function);
	if (!tables || !pibe_find_part(tables, function))
		return false;

	for (unsigned int i = 0; i < nr_entries; i++) {
		if (pibe_tables_of(entries[i]) == tables &&
		    is_unfinished_at(tables, entries[i], function))
			return true;
	}
	return false;
}
