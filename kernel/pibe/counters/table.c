// SPDX-License-Identifier: GPL-2.0
/* Create, read and empty the table of run-time targets. table.h does the counting. */

#include <kunit/visibility.h>
#include <linux/export.h>
#include <linux/log2.h>
#include <linux/slab.h>

#include "table.h"

int pibe_table_init(struct pibe_table *table, u32 nr_slots)
{
	int err;

	nr_slots = roundup_pow_of_two(nr_slots);
	*table = (struct pibe_table) {
		.keys = kvcalloc(nr_slots, sizeof(*table->keys), GFP_KERNEL),
		.nr_slots = nr_slots,
	};
	err = table->keys ? pibe_counters_init(&table->counts, nr_slots + 1) : -ENOMEM;
	if (err)
		pibe_table_destroy(table);
	return err;
}
EXPORT_SYMBOL_IF_KUNIT(pibe_table_init);

void pibe_table_destroy(struct pibe_table *table)
{
	pibe_counters_destroy(&table->counts);
	kvfree(table->keys);
	*table = (struct pibe_table) {};
}
EXPORT_SYMBOL_IF_KUNIT(pibe_table_destroy);

/* Fill in @call, unless @slot is free. */
bool pibe_table_lookup(const struct pibe_table *table, u32 slot, struct pibe_call *call)
{
	u64 key = atomic64_read(&table->keys[slot]);

	if (pibe_slot_is_free(key))
		return false;

	call->site = (const void *)pibe_key_from(key);
	call->target = pibe_key_to(key);
	return true;
}
EXPORT_SYMBOL_IF_KUNIT(pibe_table_lookup);

/* Free the slot of a call that can no longer happen, and return its count. */
u64 pibe_table_vacate(struct pibe_table *table, u32 slot)
{
	u64 count = pibe_counters_take(&table->counts, slot);

	/* The next key's first count must not be taken with this key's. */
	atomic64_set_release(&table->keys[slot], PIBE_SLOT_VACATED);
	return count;
}
EXPORT_SYMBOL_IF_KUNIT(pibe_table_vacate);

/* How many calls found no slot. */
u64 pibe_table_dropped(const struct pibe_table *table)
{
	return table->nr_slots ? pibe_counters_read(&table->counts, table->nr_slots) : 0;
}
EXPORT_SYMBOL_IF_KUNIT(pibe_table_dropped);
