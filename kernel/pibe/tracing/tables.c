// SPDX-License-Identifier: GPL-2.0
/* Find, sort and search the tables of inlined copies, as vmlinux boots and as modules load. */

#include <linux/cleanup.h>
#include <linux/init.h>
#include <linux/memory.h>
#include <linux/module.h>
#include <linux/overflow.h>
#include <linux/pibe.h>
#include <linux/slab.h>
#include <linux/sort.h>

#ifdef CONFIG_MODULES
#include "../../module/internal.h"
#endif
#include "tables.h"

LIST_HEAD(pibe_all_tables);

struct pibe_tables *pibe_tables_of(unsigned long addr)
{
	struct pibe_tables *tables;

	list_for_each_entry_rcu(tables, &pibe_all_tables, node, lockdep_is_held(&text_mutex)) {
		if (tables->mod ? within_module_core(addr, tables->mod) : core_kernel_text(addr))
			return tables;
	}
	return NULL;
}

const struct pibe_row *pibe_first_row(const struct pibe_table *table, unsigned long addr)
{
	const struct pibe_row *low = table->rows, *high = table->end;

	while (low < high) {
		const struct pibe_row *middle = low + (high - low) / 2;

		if (pibe_from(middle) < addr)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

const struct pibe_row *pibe_find_part(const struct pibe_tables *tables, unsigned long start)
{
	pibe_for_each_row(part, &tables->parts, start, 1)
		return part;
	return NULL;
}

static int compare_rows(const void *a, const void *b)
{
	return (pibe_from(a) > pibe_from(b)) - (pibe_from(a) < pibe_from(b));
}

static void swap_rows(void *a, void *b, int size)
{
	struct pibe_row *left = a, *right = b, old = *left;
	s32 distance = b - a;

	*left = (struct pibe_row){ right->from + distance, right->to + distance };
	*right = (struct pibe_row){ old.from - distance, old.to - distance };
}

/* The rows are read-only data, which has not been write-protected yet. */
static void sort_table(struct pibe_table *table)
{
	sort(table->rows, table->end - table->rows, sizeof(*table->rows), compare_rows, swap_rows);
}

static int add_tables(const struct pibe_tables *found)
{
	size_t nr_parts = found->parts.end - found->parts.rows;
	struct pibe_tables *tables;

	if (!nr_parts)
		return 0;
	tables = kvzalloc(struct_size(tables, attached, nr_parts), GFP_KERNEL);
	if (!tables)
		return -ENOMEM;

	*tables = *found;
	sort_table(&tables->parts);
	sort_table(&tables->gates);
	sort_table(&tables->openers);
	sort_table(&tables->calls);

	guard(mutex)(&text_mutex);
	list_add_tail_rcu(&tables->node, &pibe_all_tables);
	return 0;
}

void __init pibe_init_gates(void)
{
	const struct pibe_tables found = {
		.parts		= { __start_pibe_parts, __stop_pibe_parts },
		.gates		= { __start_pibe_gates, __stop_pibe_gates },
		.openers	= { __start_pibe_openers, __stop_pibe_openers },
		.calls		= { __start_pibe_calls, __stop_pibe_calls },
	};

	if (add_tables(&found))
		panic("pibe: no memory for the tables of inlined functions\n");
}

#ifdef CONFIG_MODULES
static struct pibe_table module_table(const struct load_info *info, const char *name)
{
	for (unsigned int i = 0; i < info->hdr->e_shnum; i++) {
		typeof(info->sechdrs) sec = &info->sechdrs[i];
		struct pibe_row *rows = (struct pibe_row *)sec->sh_addr;

		if ((sec->sh_flags & SHF_ALLOC) && !strcmp(info->secstrings + sec->sh_name, name))
			return (struct pibe_table){ rows, rows + sec->sh_size / sizeof(*rows) };
	}
	return (struct pibe_table){};
}

int pibe_add_gates(struct module *mod, const struct load_info *info)
{
	const struct pibe_tables found = {
		.mod		= mod,
		.parts		= module_table(info, ".pibe_table.parts"),
		.gates		= module_table(info, ".pibe_table.gates"),
		.openers	= module_table(info, ".pibe_table.openers"),
		.calls		= module_table(info, ".pibe_table.calls"),
	};

	return add_tables(&found);
}

/* The module loader waits for RCU itself before it frees the rows. */
void pibe_remove_gates(struct module *mod)
{
	struct pibe_tables *tables;

	guard(mutex)(&text_mutex);
	list_for_each_entry(tables, &pibe_all_tables, node) {
		if (tables->mod == mod) {
			list_del_rcu(&tables->node);
			kvfree_rcu(tables, rcu);
			return;
		}
	}
}
#endif
