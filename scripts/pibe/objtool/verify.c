// SPDX-License-Identifier: GPL-2.0
/* Prove that every return, indirect call and indirect jump goes through a thunk. */

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include <linux/kernel.h>
#include <linux/string.h>
#include <objtool/builtin.h>

#include "verify.h"

struct exemption {
	const char *name;
	const char *reason;
	bool is_pointer;
	struct symbol *symbol;
	unsigned int uses;
};

static struct exemption exemptions[] = {
#define PIBE_EXEMPT(name, reason) { name, reason, false },
#define PIBE_EXEMPT_POINTER(name, reason) { name, reason, true },
#include "exemptions.h"
};

#define for_each_exemption(e) for (e = exemptions; e < exemptions + ARRAY_SIZE(exemptions); e++)

static const struct thunk {
	const char *name;
	const char *kind;
} thunks[] = {
#define PIBE_THUNK(name, kind, ...) { name, #kind },
#include "thunk_list.h"
};

static bool covers(const struct exemption *e, const struct branch *b)
{
	const struct symbol *sym = e->symbol;

	if (!sym)
		return false;
	if (e->is_pointer)
		return b->op == OP_CALL && b->symbol == sym && b->replaceable;
	return !opts.module && b->home.sec == sym->sec && b->home.offset - sym->offset < sym->len;
}

static struct exemption *find_exemption(const struct branch *b)
{
	struct exemption *e;

	for_each_exemption(e) {
		if (covers(e, b))
			return e;
	}
	return NULL;
}

/*
 * Does @b go directly to one of the stock thunks that PIBE wraps? Such a branch
 * would skip PIBE's own thunk.
 */
static bool enters_inner_thunk(const struct branch *b)
{
	if (!b->symbol || strstarts(b->symbol->name, "pibe_"))
		return false;

	for (const struct thunk *t = thunks; t < thunks + ARRAY_SIZE(thunks); t++) {
		if (!strcmp(t->name, b->symbol->name))
			return strcmp(t->kind, "UNTRAINING");
	}
	/* Stock Linux gives each thunk of an array a symbol of its own. */
	return !fnmatch("__x86_indirect_*", b->symbol->name, 0);
}

/* The kernel patches only the returns that an earlier run of objtool has listed. */
static bool *find_listed_returns(const struct branches *branches)
{
	struct section *sites = find_section_by_name(branches->elf, ".rela.return_sites");
	bool *listed = calloc(branches->count + 1, sizeof(*listed));

	for (unsigned int i = 0; listed && sites && i < sec_num_entries(sites); i++) {
		struct place site = reloc_place(&sites->relocs[i]);
		struct branch *b = site.sec ? branch_from(branches, site) : NULL;

		if (b && b->at.offset == site.offset)
			listed[b - branches->all] = true;
	}
	return listed;
}

static const char *find_fault(const struct branch *b, bool listed)
{
	switch (b->way) {
	case WAY_DIRECT:
		return enters_inner_thunk(b) ?
			"branch into a thunk that PIBE does not wrap; use RET or CALL_NOSPEC" : NULL;
	case WAY_THUNK:
		return b->op == OP_RETURN && opts.link && !listed ?
			"return missing from .return_sites; objtool skipped or gave up on this code" : NULL;
	case WAY_BARE:
	default:
		return b->op == OP_RETURN ? "unthunked return; use RET or ASM_RET" :
		       b->op == OP_CALL ? "unthunked indirect call; use CALL_NOSPEC" :
					  "unthunked indirect jump; use JMP_NOSPEC";
	}
}

static void print_stats(const unsigned int *thunked)
{
	struct exemption *e;

	printf("thunked-returns\t%u\n", thunked[OP_RETURN]);
	printf("thunked-calls\t%u\n", thunked[OP_CALL]);
	printf("thunked-jumps\t%u\n", thunked[OP_JUMP] + thunked[OP_CONDITIONAL_JUMP]);
	for_each_exemption(e) {
		if (e->uses)
			printf("exempt\t%u\t%s\t%s\n", e->uses, e->name, e->reason);
	}
}

unsigned int verify_branches(const struct branches *branches)
{
	bool *listed = find_listed_returns(branches);
	unsigned int thunked[OP_RETURN + 1] = {};
	unsigned int faults = 0;
	struct exemption *e;
	struct branch *b;

	if (!listed) {
		perror("calloc");
		return 1;
	}

	for_each_exemption(e)
		e->symbol = find_symbol_by_name(branches->elf, e->name);

	for_each_branch(branches, b) {
		const char *fault = find_fault(b, listed[b - branches->all]);

		if (!fault) {
			thunked[b->op] += b->way == WAY_THUNK;
			continue;
		}

		e = find_exemption(b);
		if (e) {
			e->uses++;
		} else {
			report_error(b->home, fault);
			faults++;
		}
	}

	if (opts.stats)
		print_stats(thunked);
	free(listed);
	return faults;
}
