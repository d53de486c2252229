/* SPDX-License-Identifier: GPL-2.0 */
/* The perf events, one on each online CPU, that bring the sampler its windows. */
#ifndef _KERNEL_PIBE_SAMPLER_EVENTS_H
#define _KERNEL_PIBE_SAMPLER_EVENTS_H

#include <linux/hash.h>
#include <linux/math.h>

struct seq_buf;

/* Far more than any window holds, so that no two overlap. */
#define PIBE_MIN_PERIOD	1000
/* With its jitter, it fits Intel's 31 bits. */
#define PIBE_MAX_PERIOD	1000000000

/* The mean period. Use READ_ONCE() and WRITE_ONCE(). */
extern unsigned int pibe_events_period;

/*
 * A period within a sixteenth of @mean. A fixed one would fall into step with a
 * loop, and show the same part of it every time.
 */
static inline u32 pibe_jitter(u32 mean, u64 seed)
{
	u32 spread = mean / 16;

	return mean - spread + reciprocal_scale(hash_64(seed * seed, 32), 2 * spread + 1);
}

int pibe_events_start(void);
void pibe_events_stop(void);
void pibe_events_describe(struct seq_buf *out);

#endif /* _KERNEL_PIBE_SAMPLER_EVENTS_H */
