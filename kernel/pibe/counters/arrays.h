/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_PIBE_COUNTERS_ARRAYS_H
#define _KERNEL_PIBE_COUNTERS_ARRAYS_H

#include <linux/percpu.h>

#include "unit.h"

/**
 * struct pibe_counters - an array of per-CPU counters, of any length
 * @chunks: the counters, which only grow. Each CPU writes its own, with no lock.
 * @base: each counter's sum at its last reset, under the owner's lock. A reset
 *	cannot zero another CPU's counter, as that would race with its increments.
 * @nr: how many there are
 */
struct pibe_counters {
	u64 __percpu **chunks;
	u64 *base;
	u32 nr;
};

static inline u32 pibe_nr_chunks(u32 nr_counters)
{
	return DIV_ROUND_UP(nr_counters, PIBE_CHUNK_COUNTERS);
}

static __always_inline u64 __percpu *pibe_counter(const struct pibe_counters *counters, u32 i)
{
	return &counters->chunks[i / PIBE_CHUNK_COUNTERS][i % PIBE_CHUNK_COUNTERS];
}

/* One instruction, so neither an interrupt nor a migration can lose a count. */
static __always_inline void pibe_counters_inc(const struct pibe_counters *counters, u32 i)
{
	u64 __percpu *counter = pibe_counter(counters, i);

	this_cpu_inc(*counter);
}

int pibe_counters_init(struct pibe_counters *counters, u32 nr);
void pibe_counters_destroy(struct pibe_counters *counters);
u64 pibe_counters_read(const struct pibe_counters *counters, u32 i);
u64 pibe_counters_take(struct pibe_counters *counters, u32 i);
void pibe_counters_reset(struct pibe_counters *counters);

#endif /* _KERNEL_PIBE_COUNTERS_ARRAYS_H */
