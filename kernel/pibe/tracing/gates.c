// SPDX-License-Identifier: GPL-2.0
/*
 * Undo the inlining of a function while anything is attached to it.
 *
 * Each inlined copy stands behind a gate, which is a NOP. Opening the gate makes
 * it a jump to a real call of the function, so that the call passes the entry
 * and the instructions that tracers and live patches have hooked.
 */

#include <linux/cache.h>
#include <linux/cleanup.h>
#include <linux/debugfs.h>
#include <linux/export.h>
#include <linux/jump_label.h>
#include <linux/kallsyms.h>
#include <linux/memory.h>
#include <linux/pibe.h>
#include <linux/seq_file.h>

#include "../common/access.h"
#include "gates.h"
#include "tables.h"

/*
 * Every gate is also a site of this key, so that objtool follows its jump and
 * kprobes keep off it. The key never flips. A key for each function would do the
 * job too, but each flip is a batch of its own that interrupts all CPUs, and the
 * function tracer would flip thousands.
 */
struct static_key pibe_gate_key __ro_after_init = STATIC_KEY_INIT_FALSE;
EXPORT_SYMBOL(pibe_gate_key);

bool pibe_is_gate(const struct jump_entry *entry)
{
	return jump_entry_key(entry) == &pibe_gate_key;
}

static struct pibe_attachments *attachments_of(struct pibe_tables *tables, unsigned long function)
{
	const struct pibe_row *part = pibe_find_part(tables, function);

	return part ? &tables->attached[part - tables->parts.rows] : NULL;
}

static bool is_attached(struct pibe_tables *tables, unsigned long function)
{
	const struct pibe_attachments *attached = attachments_of(tables, function);

	return attached && (attached->ftrace || attached->probes);
}

static void set_gates(struct pibe_tables *tables)
{
	for (const struct pibe_row *gate = tables->gates.rows; gate < tables->gates.end; gate++) {
		bool open = false;

		pibe_for_each_row(opener, &tables->openers, pibe_from(gate), 1)
			open |= is_attached(tables, pibe_to(opener));
		arch_pibe_queue_gate(pibe_from(gate), pibe_to(gate), open);
	}
	arch_pibe_apply_gates();
}

void pibe_update_gates(void)
{
	struct pibe_tables *tables;

	lockdep_assert_held(&text_mutex);
	list_for_each_entry(tables, &pibe_all_tables, node) {
		if (tables->stale)
			set_gates(tables);
		tables->stale = false;
	}
}

/* The attachments to change for the function or slow path at @start, or NULL if it has no gate. */
static struct pibe_attachments *change_attachments(unsigned long start)
{
	struct pibe_tables *tables = pibe_tables_of(start);
	const struct pibe_row *part = tables ? pibe_find_part(tables, start) : NULL;

	lockdep_assert_held(&text_mutex);
	if (!part)
		return NULL;
	tables->stale = true;
	return attachments_of(tables, pibe_to(part));
}

void pibe_note_ftrace(unsigned long ip, bool enabled)
{
	struct pibe_attachments *attached = change_attachments(arch_pibe_function_of_entry(ip));

	if (attached)
		attached->ftrace = enabled;
}

void pibe_note_kprobe(unsigned long addr, bool armed)
{
	struct pibe_attachments *attached;
	unsigned long offset;

	if (!kallsyms_lookup_size_offset(addr, NULL, &offset))
		return;
	attached = change_attachments(addr - offset);
	if (!attached || WARN_ON_ONCE(!armed && !attached->probes))
		return;
	attached->probes += armed ? 1 : -1;
	pibe_update_gates();
}

#ifdef CONFIG_DEBUG_FS
static int attached_show(struct seq_file *m, void *unused)
{
	struct pibe_tables *tables;

	guard(mutex)(&text_mutex);
	list_for_each_entry(tables, &pibe_all_tables, node) {
		pibe_for_each_row(part, &tables->parts, 0, ULONG_MAX) {
			if (is_attached(tables, pibe_from(part)))
				seq_printf(m, "%ps\n", (void *)pibe_from(part));
		}
	}
	return 0;
}

static int attached_open(struct inode *inode, struct file *file)
{
	return pibe_may_open() ?: single_open(file, attached_show, NULL);
}

static const struct file_operations attached_fops = {
	.open		= attached_open,
	.read		= seq_read,
	.llseek		= seq_lseek,
	.release	= single_release,
};

void __init pibe_create_attached_file(struct dentry *dir)
{
	debugfs_create_file("attached", 0400, dir, NULL, &attached_fops);
}
#endif
