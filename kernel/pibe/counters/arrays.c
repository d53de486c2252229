// SPDX-License-Identifier: GPL-2.0
/* Arrays of per-CPU counters that can be read and reset while they count. */

#include <kunit/visibility.h>
#include <linux/cpumask.h>
#include <linux/export.h>
#include <linux/minmax.h>
#include <linux/sched.h>
#include <linux/slab.h>

#include "arrays.h"

/* On failure @counters is left empty, like one that was only zeroed. */
int pibe_counters_init(struct pibe_counters *counters, u32 nr)
{
	*counters = (struct pibe_counters) {
		.chunks = kcalloc(pibe_nr_chunks(nr), sizeof(*counters->chunks), GFP_KERNEL),
		.base = kvcalloc(nr, sizeof(*counters->base), GFP_KERNEL),
	};
	if (!counters->chunks || !counters->base)
		goto fail;

	for (u32 i = 0; counters->nr < nr; i++) {
		u32 len = min_t(u32, nr - counters->nr, PIBE_CHUNK_COUNTERS);

		counters->chunks[i] = __alloc_percpu(len * sizeof(u64), sizeof(u64));
		if (!counters->chunks[i])
			goto fail;
		counters->nr += len;
		cond_resched();
	}
	return 0;

fail:
	pibe_counters_destroy(counters);
	return -ENOMEM;
}
EXPORT_SYMBOL_IF_KUNIT(pibe_counters_init);

void pibe_counters_destroy(struct pibe_counters *counters)
{
	for (u32 i = 0; i < pibe_nr_chunks(counters->nr); i++)
		free_percpu(counters->chunks[i]);
	kfree(counters->chunks);
	kvfree(counters->base);
	*counters = (struct pibe_counters) {};
}
EXPORT_SYMBOL_IF_KUNIT(pibe_counters_destroy);

/* The count since counter @i was last taken, on all CPUs, offline ones too. */
u64 pibe_counters_read(const struct pibe_counters *counters, u32 i)
{
	u64 __percpu *counter = pibe_counter(counters, i);
	u64 sum = 0;
	int cpu;

	/* Other CPUs keep counting; an aligned word is read whole. */
	for_each_possible_cpu(cpu)
		sum += READ_ONCE(*per_cpu_ptr(counter, cpu));
	return sum - counters->base[i];
}
EXPORT_SYMBOL_IF_KUNIT(pibe_counters_read);

/*
 * Read a counter and reset it. A concurrent increment is either in the result
 * or left for the next read; it is never lost or counted twice.
 */
u64 pibe_counters_take(struct pibe_counters *counters, u32 i)
{
	u64 count = pibe_counters_read(counters, i);

	counters->base[i] += count;
	return count;
}
EXPORT_SYMBOL_IF_KUNIT(pibe_counters_take);

void pibe_counters_reset(struct pibe_counters *counters)
{
	for (u32 i = 0; i < counters->nr; i++) {
		pibe_counters_take(counters, i);
		if (i % PIBE_CHUNK_COUNTERS == 0)
			cond_resched();
	}
}
EXPORT_SYMBOL_IF_KUNIT(pibe_counters_reset);
