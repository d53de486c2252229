/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_PIBE_COUNTERS_LINK_H
#define _KERNEL_PIBE_COUNTERS_LINK_H

#include <linux/types.h>

#include "../common/edges.h"
#include "arrays.h"
#include "unit.h"

struct module;

/**
 * struct pibe_link - the profiler's state for vmlinux or one module
 * @list: in the list of loaded links
 * @owner: NULL for vmlinux
 * @unit: what the plugin wrote
 * @counts: one for each site with a fixed callee
 * @by_address: the unit's functions, sorted
 *
 * All under profile_lock. The last two are empty until pibe_link_prepare(), so
 * that a kernel that never counts pays no memory for them.
 */
struct pibe_link {
	struct list_head list;
	const struct module *owner;
	const struct pibe_unit *unit;
	struct pibe_counters counts;
	struct pibe_function *by_address;
};

int pibe_link_prepare(struct pibe_link *link);
void pibe_link_destroy(struct pibe_link *link);
void pibe_link_set_counting(const struct pibe_link *link, bool on);
bool pibe_link_has_site(const struct pibe_link *link, const struct pibe_site *site);
const char *pibe_link_function_name(const struct pibe_link *link, unsigned long addr);
void pibe_link_add_edge(const struct pibe_link *link, const struct pibe_site *site,
			const char *callee, u64 count, struct pibe_edges *edges);
void pibe_link_read(const struct pibe_link *link, struct pibe_edges *edges);

#endif /* _KERNEL_PIBE_COUNTERS_LINK_H */
