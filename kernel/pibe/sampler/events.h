/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The sampler has one perf event on each online CPU. Each overflow delivers a
 * window of branch records; see <linux/pibe_window.h>.
 */
#ifndef _KERNEL_PIBE_SAMPLER_EVENTS_H
#define _KERNEL_PIBE_SAMPLER_EVENTS_H

#include <linux/hash.h>
#include <linux/math.h>

struct seq_buf;

/* The shortest period is far more branches than a window holds, so no two overlap. */
#define PIBE_MIN_PERIOD	1000
/* The longest period, with its jitter added, still fits Intel's limit of 31 bits. */
#define PIBE_MAX_PERIOD	1000000000

/* The mean number of events between samples. Use READ_ONCE() and WRITE_ONCE(). */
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
