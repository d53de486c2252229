/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A window is the list of the last taken branches that the CPU has recorded at
 * the time of a sample. This file turns a window into branches, with the hops
 * through thunks taken out, and ranges, which are the stretches of code that
 * ran straight through between two records.
 *
 * The kernel's sampler and the BPF collector share this file, so it calls
 * nothing and needs only __u64.
 */
#ifndef _LINUX_PIBE_WINDOW_H
#define _LINUX_PIBE_WINDOW_H

#ifndef __bpf__
#include <linux/types.h>
#endif

/* No function runs this many bytes without taking a branch. */
#define PIBE_MAX_RANGE	0x10000

/**
 * enum pibe_code - what lies at an address
 * @PIBE_CODE_OUTSIDE: user space, the 0 of an unused record, or entry text.
 *	perf drops the records of some interrupts and system calls, and each of
 *	those gaps ends in entry text.
 * @PIBE_CODE_THUNK: a thunk, a switch stub or a static-call trampoline
 * @PIBE_CODE_PLAIN: any other kernel code
 */
enum pibe_code {
	PIBE_CODE_OUTSIDE,
	PIBE_CODE_THUNK,
	PIBE_CODE_PLAIN,
};

/* The two addresses of a record, a branch or a range. It is empty if @from is 0. */
struct pibe_span {
	__u64 from;
	__u64 to;
};

/**
 * struct pibe_walk - a position in a window; all zeroes at its oldest end
 * @site: the branch that entered the thunk that is running, or 0
 * @start: where the plain code that is running was entered, or 0
 * @range: the range that the last record ended
 * @branch: the branch that the last record completed
 */
struct pibe_walk {
	__u64 site;
	__u64 start;
	struct pibe_span range;
	struct pibe_span branch;
};

/*
 * Advance @walk by one record, whose ends lie in code of the kinds @from and
 * @to. Pass the records from the oldest to the newest; perf lists them the
 * other way.
 */
static inline void pibe_walk_record(struct pibe_walk *walk, struct pibe_span record,
				    enum pibe_code from, enum pibe_code to)
{
	__u64 site = 0;

	if (from == PIBE_CODE_PLAIN)
		site = record.from;
	else if (from == PIBE_CODE_THUNK)
		site = walk->site;

	/*
	 * An interrupt's record ends no range, as its source instruction has
	 * not run yet. A range that goes backwards wraps around, and so fails
	 * the test of its length.
	 */
	walk->range.from = 0;
	walk->range.to = record.from;
	if (from == PIBE_CODE_PLAIN && to != PIBE_CODE_OUTSIDE &&
	    record.from - walk->start < PIBE_MAX_RANGE)
		walk->range.from = walk->start;

	walk->branch.from = to == PIBE_CODE_PLAIN ? site : 0;
	walk->branch.to = record.to;

	walk->site = to == PIBE_CODE_THUNK ? site : 0;
	walk->start = to == PIBE_CODE_PLAIN ? record.to : 0;
}

#endif /* _LINUX_PIBE_WINDOW_H */
