/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Collect entries in the format of arch/x86/pibe/switch/plan.h, and write them
 * as a new section, with a relocation from each to its place in the text.
 */
#ifndef _OBJTOOL_PIBE_ENTRIES_H
#define _OBJTOOL_PIBE_ENTRIES_H

#include "branches.h"
#include "switch/plan.h"

struct entries {
	struct placed_entry {
		struct place place;
		struct pibe_plan_entry entry;
	} *all;
	size_t count;
};

void add_entry(struct entries *entries, struct place place, struct pibe_plan_entry entry);
/* This frees @entries. */
int write_entries(struct elf *elf, const char *section, struct entries *entries);

#endif /* _OBJTOOL_PIBE_ENTRIES_H */
