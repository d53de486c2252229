/* SPDX-License-Identifier: GPL-2.0 */
/* What PIBE's sampler needs from the architecture, and offers to its selftests. */
#ifndef _LINUX_PIBE_SAMPLER_H
#define _LINUX_PIBE_SAMPLER_H

#include <linux/pibe_window.h>

struct perf_branch_stack;
struct perf_event_attr;

/*
 * Classify @addr. An address that does not fit 32 signed bits is
 * PIBE_CODE_OUTSIDE. This and the next two functions accept any address, and
 * are safe in an NMI.
 */
enum pibe_code pibe_arch_code_at(unsigned long addr);

/* If @addr is code that was patched in just before a function, return that function. */
unsigned long pibe_arch_real_target(unsigned long addr);

/* Returns how many of the newest records are certain not to come from a guest. */
u64 pibe_arch_host_records(const struct perf_branch_stack *window);

/* Fill in the event to count. Returns its name. */
const char *pibe_arch_choose_event(struct perf_event_attr *attr);

/* Returns the likely reason why perf has refused that event, as text for the user. */
const char *pibe_arch_why_no_records(void);

/*
 * Count one window of branch records. The event's overflow handler calls this.
 * It is safe in an NMI, and does nothing while the sampler is off.
 */
void pibe_sampler_count(const struct perf_branch_stack *window, u64 period, bool throttled);

/*
 * Make the sampler open @attr in place of the CPU's own event. This function
 * exists, and it and pibe_sampler_count() are exported, only under
 * CONFIG_PIBE_KUNIT_TEST.
 */
void pibe_events_substitute(const struct perf_event_attr *attr);

#endif /* _LINUX_PIBE_SAMPLER_H */
