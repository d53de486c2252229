/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Counts of (site, target) pairs, for calls whose target is known only at run
 * time. All sites share one open-addressed table, so none has a cap on targets.
 */
#ifndef _KERNEL_PIBE_TABLE_H
#define _KERNEL_PIBE_TABLE_H

#include <linux/atomic.h>
#include <linux/hash.h>

#include "counters.h"

/* Bounds the time that a call spends in a crowded table. */
#define PIBE_MAX_PROBES		64

/* A key has the site in its upper half, so it is never one of these. */
#define PIBE_SLOT_UNUSED	0	/* ends a search */
#define PIBE_SLOT_VACATED	1	/* free, but keys may lie behind it */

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
 * @site: not to be followed unchecked, as its module may be gone
 * @target: 0 unless it fits a sign-extended 32 bits, as all kernel, module and JIT text does
 */
struct pibe_call {
	const struct pibe_site *site;
	unsigned long target;
};

static __always_inline bool pibe_slot_is_free(u64 key)
{
	return key == PIBE_SLOT_UNUSED || key == PIBE_SLOT_VACATED;
}

/* Returns the slot of @key, claiming one if need be, or nr_slots if none is free. */
static __always_inline u32 pibe_table_slot(const struct pibe_table *table, u64 key)
{
	/* The upper bits of a multiplicative hash are the good ones. */
	u32 home = (u64)hash_64(key, 32) * table->nr_slots >> 32;
	u32 mask = table->nr_slots - 1;

	for (u32 probe = 0; probe < PIBE_MAX_PROBES; probe++) {
		u32 slot = (home + probe) & mask;
		s64 found = raw_atomic64_read(&table->keys[slot]);

		if (likely(found == key))
			return slot;
		if (found == PIBE_SLOT_UNUSED)
			break;
	}

	for (u32 probe = 0; probe < PIBE_MAX_PROBES; probe++) {
		u32 slot = (home + probe) & mask;
		s64 found = raw_atomic64_read(&table->keys[slot]);

		if (pibe_slot_is_free(found) &&
		    raw_atomic64_try_cmpxchg(&table->keys[slot], &found, key))
			return slot;
		/* Another CPU, or an interrupt, has just claimed it for us. */
		if (found == key)
			return slot;
	}
	return table->nr_slots;
}

/* Safe in any context: it takes no lock and makes no call. */
static __always_inline void pibe_table_count(const struct pibe_table *table,
					     const struct pibe_site *site, unsigned long target)
{
	u64 key = (u64)(unsigned long)site << 32;

	if (target == (long)(s32)target)
		key |= (u32)target;
	pibe_counters_inc(&table->counts, pibe_table_slot(table, key));
}

int pibe_table_init(struct pibe_table *table, u32 nr_slots);
void pibe_table_destroy(struct pibe_table *table);
bool pibe_table_lookup(const struct pibe_table *table, u32 slot, struct pibe_call *call);
u64 pibe_table_vacate(struct pibe_table *table, u32 slot);
u64 pibe_table_dropped(const struct pibe_table *table);

/* Where __pibe_count_target() counts; NULL while counting is off. */
extern const struct pibe_table *pibe_active_table;

#endif /* _KERNEL_PIBE_TABLE_H */
