/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Counts of (site, target) pairs, for calls whose target is known only at run
 * time. All sites share one open-addressed table, so none has a cap on targets.
 */
#ifndef _KERNEL_PIBE_COUNTERS_TABLE_H
#define _KERNEL_PIBE_COUNTERS_TABLE_H

#include "../common/slots.h"
#include "arrays.h"

/**
 * struct pibe_table - counts by site and target
 * @keys: one for each slot. Anyone claims a free slot, with cmpxchg; vacating
 *	one takes the owner's lock. Two CPUs that race with pibe_table_vacate()
 *	can give one key two slots, which readers must add up.
 * @counts: one for each slot, then one for the calls that found no slot
 * @nr_slots: a power of two; 0 until pibe_table_init()
 */
struct pibe_table {
	atomic64_t *keys;
	struct pibe_counters counts;
	u32 nr_slots;
};

/**
 * struct pibe_call - the key of a slot
 * @site: check it with pibe_link_has_site() before use, as its module may be gone
 * @target: 0 unless it fits a sign-extended 32 bits, as all kernel, module and JIT text does
 */
struct pibe_call {
	const struct pibe_site *site;
	unsigned long target;
};

/* Safe in any context: it takes no lock and makes no call. */
static __always_inline void pibe_table_count(const struct pibe_table *table,
					     const struct pibe_site *site, unsigned long target)
{
	u64 key = pibe_slot_key((unsigned long)site, target);

	pibe_counters_inc(&table->counts, pibe_find_slot(table->keys, table->nr_slots, key));
}

int pibe_table_init(struct pibe_table *table, u32 nr_slots);
void pibe_table_destroy(struct pibe_table *table);
bool pibe_table_lookup(const struct pibe_table *table, u32 slot, struct pibe_call *call);
u64 pibe_table_vacate(struct pibe_table *table, u32 slot);
u64 pibe_table_dropped(const struct pibe_table *table);

/* Where __pibe_count_target() counts; NULL while counting is off. */
extern const struct pibe_table *pibe_active_table;

#endif /* _KERNEL_PIBE_COUNTERS_TABLE_H */
