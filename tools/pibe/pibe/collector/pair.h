/* SPDX-License-Identifier: GPL-2.0 */
/* What the BPF programs and the collector agree on. */
#ifndef PAIR_H
#define PAIR_H

#include <linux/perf_event.h>
#include <linux/types.h>

#define MAX_RECORDS	32
#define MAX_FRAMES	48
#define MAX_EXTENTS	12

/*
 * A stack is counted as pairs of neighbouring frames. The size of the code
 * bounds how many there are, whereas whole stacks multiply without end.
 */
enum pair_kind {
	PAIR_BRANCH,
	PAIR_RANGE,
	PAIR_LEAF,
	PAIR_FRAME,
};

struct pair {
	__u64 kind;
	__u64 first;
	__u64 second;
};

struct window {
	__u64 length;
	struct perf_branch_entry records[MAX_RECORDS];	/* newest first */
};

struct extent {
	__u64 start;
	__u64 end;
};

/* Unused extents are empty. */
struct layout {
	struct extent text;
	struct extent entry;	/* may lie within the thunks, and then takes precedence */
	struct extent thunks[MAX_EXTENTS];
	struct extent vm_exits[MAX_EXTENTS];
};

/* Frame 0 is the interrupted instruction. The outermost frame's caller is 0. */
static inline struct pair stack_pair(int index, __u64 frame, __u64 caller)
{
	return (struct pair){ index ? PAIR_FRAME : PAIR_LEAF, frame, caller };
}

#endif /* PAIR_H */
