/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_PIBE_SAMPLER_SAMPLES_H
#define _KERNEL_PIBE_SAMPLER_SAMPLES_H

#include <linux/atomic.h>

#include "../common/edges.h"
#include "objects.h"

struct perf_branch_stack;

enum pibe_sample_kind {
	PIBE_BRANCH,
	PIBE_RANGE,
	PIBE_NR_SAMPLE_KINDS,
};

/**
 * struct pibe_samples - counts of branches and ranges
 * @keys: for each kind, its pairs of addresses: see slots.h
 * @counts: one for each key, then one for those that found no slot. All CPUs
 *	share them: windows are too rare to contend, and so the memory does not
 *	grow with the machine.
 * @nr_slots: for each kind
 * @windows: how many were counted
 * @events: the sum of their periods
 * @empty: interrupts that brought no record
 * @throttled: interrupts after which perf paused the sampling
 * @kept: the counts from code that is gone, by name; at most @nr_slots lines
 * @from: scratch space for the name of an address, which is too large for the stack
 * @to: likewise
 *
 * Any context may change the atomics. The owner serialises access to the rest.
 */
struct pibe_samples {
	atomic64_t *keys[PIBE_NR_SAMPLE_KINDS];
	atomic64_t *counts[PIBE_NR_SAMPLE_KINDS];
	u32 nr_slots;
	atomic64_t windows;
	atomic64_t events;
	atomic64_t empty;
	atomic64_t throttled;
	struct pibe_edges kept;
	struct pibe_location from;
	struct pibe_location to;
};

struct pibe_samples *pibe_samples_create(u32 nr_slots);
void pibe_samples_destroy(struct pibe_samples *samples);
void pibe_samples_count(struct pibe_samples *samples, const struct perf_branch_stack *window,
			u64 period);
void pibe_samples_keep(struct pibe_samples *samples, const struct list_head *objects,
		       unsigned long start, unsigned long size);
void pibe_samples_read(struct pibe_samples *samples, const struct list_head *objects,
		       struct pibe_edges *lines);
u64 pibe_samples_dropped(const struct pibe_samples *samples);
u32 pibe_samples_used(const struct pibe_samples *samples);

#endif /* _KERNEL_PIBE_SAMPLER_SAMPLES_H */
