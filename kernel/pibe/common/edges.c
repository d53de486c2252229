// SPDX-License-Identifier: GPL-2.0
/* Sets of edges, kept in a tree by name. Adding a name twice adds up its counts. */

#include <kunit/visibility.h>
#include <linux/export.h>
#include <linux/jhash.h>
#include <linux/rbtree.h>
#include <linux/sched.h>
#include <linux/slab.h>
#include <linux/sort.h>
#include <linux/sprintf.h>
#include <linux/string.h>

#include "edges.h"

#define for_each_edge(edge, next, edges) \
	rbtree_postorder_for_each_entry_safe(edge, next, &(edges)->root, node)

static const char *const kind_names[] = {
	[PIBE_DIRECT]	= "direct",
	[PIBE_BUILTIN]	= "builtin",
	[PIBE_ASM]	= "asm",
	[PIBE_INDIRECT]	= "indirect",
	[PIBE_STATIC]	= "static",
};

static int compare_names(struct rb_node *left, const struct rb_node *right)
{
	const struct pibe_edge *a = rb_entry(left, struct pibe_edge, node);
	const struct pibe_edge *b = rb_entry(right, struct pibe_edge, node);

	if (a->hash != b->hash)
		return a->hash < b->hash ? -1 : 1;
	return strcmp(a->text, b->text);
}

/* Takes ownership of @edge. If that is NULL, allocating it failed, and @count is lost. */
static void insert(struct pibe_edges *edges, struct pibe_edge *edge, u64 count)
{
	struct rb_node *equal;

	if (!edge) {
		edges->lost += count;
		return;
	}

	edge->count = count;
	equal = rb_find_add(&edge->node, &edges->root, compare_names);
	if (equal) {
		rb_entry(equal, struct pibe_edge, node)->count += count;
		kfree(edge);
	} else {
		edges->nr++;
	}
	cond_resched();
}

/* Add @count to the edge whose text is given by @format, creating it if need be. */
void pibe_edges_printf(struct pibe_edges *edges, u64 count, const char *format, ...)
{
	struct pibe_edge *edge;
	va_list args;
	size_t size;

	if (!count)
		return;

	va_start(args, format);
	size = vsnprintf(NULL, 0, format, args) + 1;
	va_end(args);

	edge = kmalloc(struct_size(edge, text, size), GFP_KERNEL);
	if (edge) {
		va_start(args, format);
		vsnprintf(edge->text, size, format, args);
		va_end(args);
		edge->hash = jhash(edge->text, size, 0);
	}
	insert(edges, edge, count);
}

void pibe_edges_add(struct pibe_edges *edges, u64 count, const char *caller,
		    const char *callee, const char *place, enum pibe_kind kind)
{
	pibe_edges_printf(edges, count, "%s\t%s\t%s\t%s", caller, callee, place, kind_names[kind]);
}
EXPORT_SYMBOL_IF_KUNIT(pibe_edges_add);

/* Add a copy of each edge in @from. What @from has lost is not carried over. */
void pibe_edges_merge(struct pibe_edges *edges, const struct pibe_edges *from)
{
	struct pibe_edge *edge, *next;

	for_each_edge(edge, next, from) {
		size_t size = offsetof(struct pibe_edge, text) + strlen(edge->text) + 1;

		insert(edges, kmemdup(edge, size, GFP_KERNEL), edge->count);
	}
}
EXPORT_SYMBOL_IF_KUNIT(pibe_edges_merge);

static int hottest_first(const void *left, const void *right)
{
	const struct pibe_edge *a = *(const struct pibe_edge *const *)left;
	const struct pibe_edge *b = *(const struct pibe_edge *const *)right;

	/* sort() never yields by itself. */
	cond_resched();
	if (a->count != b->count)
		return a->count > b->count ? -1 : 1;
	return strcmp(a->text, b->text);
}

/*
 * Returns an array of pointers to all the edges, hottest first, or NULL if
 * there is no memory. The caller frees it with kvfree().
 */
struct pibe_edge **pibe_edges_sort(const struct pibe_edges *edges)
{
	struct pibe_edge **sorted = kvmalloc_array(edges->nr, sizeof(*sorted), GFP_KERNEL);
	struct pibe_edge *edge, *next;
	size_t nr = 0;

	if (!sorted)
		return NULL;

	for_each_edge(edge, next, edges)
		sorted[nr++] = edge;
	sort(sorted, nr, sizeof(*sorted), hottest_first, NULL);
	return sorted;
}
EXPORT_SYMBOL_IF_KUNIT(pibe_edges_sort);

void pibe_edges_clear(struct pibe_edges *edges)
{
	struct pibe_edge *edge, *next;

	for_each_edge(edge, next, edges) {
		kfree(edge);
		cond_resched();
	}
	*edges = (struct pibe_edges) {};
}
EXPORT_SYMBOL_IF_KUNIT(pibe_edges_clear);
