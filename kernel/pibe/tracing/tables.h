/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The tables that the plugin leaves in vmlinux and in each module, which say
 * where the inlined copies of each function are. A copy is always in the same
 * link as its function.
 */
#ifndef _KERNEL_PIBE_TRACING_TABLES_H
#define _KERNEL_PIBE_TRACING_TABLES_H

#include <linux/compiler.h>
#include <linux/rculist.h>
#include <linux/types.h>

/* Two addresses, each as an offset from its own field. */
struct pibe_row {
	s32 from, to;
};

/* Its rows are sorted by @from, which several may share. */
struct pibe_table {
	struct pibe_row *rows, *end;
};

/**
 * struct pibe_attachments - what is attached to a function that has copies
 * @probes: the armed kprobes that do not go through ftrace
 * @ftrace: whether its ftrace entry is in use, for a tracer or a live patch
 */
struct pibe_attachments {
	unsigned int probes;
	bool ftrace;
};

/**
 * struct pibe_tables - the tables of one link
 * @node: in pibe_all_tables
 * @rcu: for freeing it
 * @mod: the module, or NULL for vmlinux
 * @parts: from each function that has copies to itself, and from each slow path
 *	to the function that it was split from
 * @gates: from each gate to its real call
 * @openers: from each gate to every function that has a copy behind it
 * @calls: from just after a call to every function that would be on the stack
 *	during it without inlining. If there is none, one row leads to its own place.
 * @stale: whether @attached has changed since the gates were last set
 * @attached: one for each row of @parts; those of slow paths are unused
 *
 * text_mutex protects @stale and @attached. The rest never changes.
 */
struct pibe_tables {
	struct list_head node;
	struct rcu_head rcu;
	struct module *mod;
	struct pibe_table parts, gates, openers, calls;
	bool stale;
	struct pibe_attachments attached[];
};

/* The bounds of vmlinux's tables, from <asm-generic/pibe.lds.h>. */
extern struct pibe_row __start_pibe_parts[], __stop_pibe_parts[];
extern struct pibe_row __start_pibe_gates[], __stop_pibe_gates[];
extern struct pibe_row __start_pibe_openers[], __stop_pibe_openers[];
extern struct pibe_row __start_pibe_calls[], __stop_pibe_calls[];

/* text_mutex is needed to change this list. That or RCU is needed to read it. */
extern struct list_head pibe_all_tables;

static inline unsigned long pibe_from(const struct pibe_row *row)
{
	return (unsigned long)offset_to_ptr(&row->from);
}

static inline unsigned long pibe_to(const struct pibe_row *row)
{
	return (unsigned long)offset_to_ptr(&row->to);
}

/* The tables of the link whose text holds @addr, or NULL if it has none. */
struct pibe_tables *pibe_tables_of(unsigned long addr);

/* The first row that is from @addr or from beyond it, or else the table's end. */
const struct pibe_row *pibe_first_row(const struct pibe_table *table, unsigned long addr);

/* Visit the rows that are from the @size bytes at @start. */
#define pibe_for_each_row(row, table, start, size)					\
	for (const struct pibe_row *row = pibe_first_row(table, start);			\
	     row < (table)->end && pibe_from(row) < (start) + (size); row++)

/* The row of @parts for the function or slow path that starts at @start, or NULL. */
const struct pibe_row *pibe_find_part(const struct pibe_tables *tables, unsigned long start);

#endif /* _KERNEL_PIBE_TRACING_TABLES_H */
