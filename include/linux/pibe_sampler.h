/* SPDX-License-Identifier: GPL-2.0 */
/* What PIBE's sampler needs from the architecture, and offers to its selftests. */
#ifndef _LINUX_PIBE_SAMPLER_H
#define _LINUX_PIBE_SAMPLER_H

#include <linux/pibe_window.h>

struct perf_branch_stack;
struct perf_event_attr;

/* Safe in an NMI, for any address. One that does not fit 32 signed bits is outside. */
enum pibe_code pibe_arch_code_at(unsigned long addr);

/* Likewise. Skips what the kernel has patched in ahead of a function's entry. */
unsigned long pibe_arch_real_target(unsigned long addr);

/* Likewise. How many of the newest records cannot be those of a guest. */
u64 pibe_arch_host_records(const struct perf_branch_stack *window);

/* Fill in the event to count. Returns its name. */
const char *pibe_arch_choose_event(struct perf_event_attr *attr);

/* The likely reason, once perf has refused that event. */
const char *pibe_arch_why_no_records(void);

/* What the overflow handler calls. Safe in an NMI; does nothing while the sampler is off. */
void pibe_sampler_count(const struct perf_branch_stack *window, u64 period, bool throttled);

/* This exists, and modules may call either, only under CONFIG_PIBE_KUNIT_TEST. */
void pibe_events_substitute(const struct perf_event_attr *attr);

#endif /* _LINUX_PIBE_SAMPLER_H */
