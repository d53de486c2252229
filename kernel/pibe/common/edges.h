/* SPDX-License-Identifier: GPL-2.0 */
/*
 * An edge is one line of a profile: a count, and the names of what was counted,
 * such as a caller and its callee. The counters, the sampler and JumpSwitches
 * all gather their output in sets of edges.
 */
#ifndef _KERNEL_PIBE_COMMON_EDGES_H
#define _KERNEL_PIBE_COMMON_EDGES_H

#include <linux/rbtree_types.h>

#include "kind.h"

/**
 * struct pibe_edge - one line of a profile or of the samples
 * @node: in &pibe_edges.root
 * @count: never 0
 * @hash: of @text, to spare most comparisons of long, similar names
 * @text: the columns after the count
 */
struct pibe_edge {
	struct rb_node node;
	u64 count;
	u32 hash;
	char text[];
};

/**
 * struct pibe_edges - counts by name; all zeroes is the empty set
 * @root: the edges, each with its own text
 * @nr: how many there are
 * @lost: calls left out for lack of memory
 *
 * The owner serialises all access.
 */
struct pibe_edges {
	struct rb_root root;
	size_t nr;
	u64 lost;
};

__printf(3, 4)
void pibe_edges_printf(struct pibe_edges *edges, u64 count, const char *format, ...);
void pibe_edges_add(struct pibe_edges *edges, u64 count, const char *caller,
		    const char *callee, const char *place, enum pibe_kind kind);
void pibe_edges_merge(struct pibe_edges *edges, const struct pibe_edges *from);
struct pibe_edge **pibe_edges_sort(const struct pibe_edges *edges);
void pibe_edges_clear(struct pibe_edges *edges);

#endif /* _KERNEL_PIBE_COMMON_EDGES_H */
