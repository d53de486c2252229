// SPDX-License-Identifier: GPL-2.0
/*
 * The counters and names of one link. A link is vmlinux or one module: the unit
 * that the LLVM plugin sees and instruments at a time.
 */

#include <kunit/visibility.h>
#include <linux/bsearch.h>
#include <linux/export.h>
#include <linux/sched.h>
#include <linux/slab.h>
#include <linux/sort.h>
#include <linux/string.h>

#include "link.h"

static int compare_addresses(const void *left, const void *right)
{
	const struct pibe_function *a = left, *b = right;

	return (a->addr > b->addr) - (a->addr < b->addr);
}

static int compare_and_yield(const void *left, const void *right)
{
	cond_resched();
	return compare_addresses(left, right);
}

/* Allocate what counting needs, unless that has been done. */
int pibe_link_prepare(struct pibe_link *link)
{
	const struct pibe_unit *unit = link->unit;
	struct pibe_function *functions;

	if (link->by_address)
		return 0;

	functions = kvmemdup(unit->functions, array_size(unit->nr_functions, sizeof(*functions)),
			     GFP_KERNEL);
	if (!functions || pibe_counters_init(&link->counts, unit->nr_fixed)) {
		kvfree(functions);
		return -ENOMEM;
	}

	sort(functions, unit->nr_functions, sizeof(*functions), compare_and_yield, NULL);
	link->by_address = functions;
	return 0;
}
EXPORT_SYMBOL_IF_KUNIT(pibe_link_prepare);

/*
 * Free what pibe_link_prepare() allocated. None of the link's code may be
 * running during the call, but it is safe for it to run again afterwards.
 */
void pibe_link_destroy(struct pibe_link *link)
{
	pibe_link_set_counting(link, false);
	pibe_counters_destroy(&link->counts);
	kvfree(link->by_address);
	link->by_address = NULL;
}
EXPORT_SYMBOL_IF_KUNIT(pibe_link_destroy);

void pibe_link_set_counting(const struct pibe_link *link, bool on)
{
	for (u32 i = 0; i < pibe_nr_chunks(link->counts.nr); i++) {
		/* A site that sees the chunk must see it zeroed. */
		smp_store_release(&link->unit->chunks[i], on ? link->counts.chunks[i] : NULL);
	}
}
EXPORT_SYMBOL_IF_KUNIT(pibe_link_set_counting);

/* Is @site one of the link's sites with a run-time target? */
bool pibe_link_has_site(const struct pibe_link *link, const struct pibe_site *site)
{
	const struct pibe_unit *unit = link->unit;

	return site >= unit->sites + unit->nr_fixed && site < unit->sites + unit->nr_sites;
}
EXPORT_SYMBOL_IF_KUNIT(pibe_link_has_site);

/* Returns the file-qualified name of the function that starts at @addr, or NULL. */
const char *pibe_link_function_name(const struct pibe_link *link, unsigned long addr)
{
	const struct pibe_function key = { .addr = (const void *)addr };
	const struct pibe_function *found;

	if (!link->by_address)
		return NULL;

	found = __inline_bsearch(&key, link->by_address, link->unit->nr_functions, sizeof(key),
				 compare_addresses);
	return found ? link->unit->strings + found->name : NULL;
}
EXPORT_SYMBOL_IF_KUNIT(pibe_link_function_name);

void pibe_link_add_edge(const struct pibe_link *link, const struct pibe_site *site,
			const char *callee, u64 count, struct pibe_edges *edges)
{
	const char *strings = link->unit->strings;

	pibe_edges_add(edges, count, strings + site->caller, callee, strings + site->place,
		       site->kind);
}

/* Add the counts of the sites with a fixed callee to @edges. */
void pibe_link_read(const struct pibe_link *link, struct pibe_edges *edges)
{
	for (u32 i = 0; i < link->counts.nr; i++) {
		const struct pibe_site *site = &link->unit->sites[i];

		pibe_link_add_edge(link, site, link->unit->strings + site->callee,
				   pibe_counters_read(&link->counts, i), edges);
		if (i % PIBE_CHUNK_COUNTERS == 0)
			cond_resched();
	}
}
EXPORT_SYMBOL_IF_KUNIT(pibe_link_read);
