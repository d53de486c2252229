// SPDX-License-Identifier: GPL-2.0
/* The file "inlined", which lists the functions that PIBE has inlined or split. */

#include <linux/debugfs.h>
#include <linux/init.h>
#include <linux/list.h>
#include <linux/module.h>
#include <linux/mutex.h>
#include <linux/notifier.h>
#include <linux/seq_file.h>
#include <linux/slab.h>
#include <linux/string.h>

#include "../common/access.h"
#include "inlined.h"

/*
 * The plugin defines this in vmlinux and in each module. It holds the sorted
 * names, each ending in a NUL, and then an empty name.
 */
extern const char __pibe_inlined[];

#define for_each_name(name, names) \
	for (const char *name = (names); name && *name; name += strlen(name) + 1)

/*
 * Where a module's list is. This is noted while the module loads, because its
 * symbol table may have lost the data symbols once it is live.
 */
struct module_names {
	struct list_head node;
	struct module *mod;
	const char *names;
};

static LIST_HEAD(modules);
/* Protects the list, and keeps the modules on it from being freed. */
static DEFINE_MUTEX(modules_lock);

#ifdef CONFIG_MODULES
static struct module_names *find_entry(struct module *mod)
{
	struct module_names *entry;

	list_for_each_entry(entry, &modules, node) {
		if (entry->mod == mod)
			return entry;
	}
	return NULL;
}

static int inlined_notify(struct notifier_block *block, unsigned long state, void *mod)
{
	struct module_names *entry;

	guard(mutex)(&modules_lock);
	if (state == MODULE_STATE_COMING) {
		entry = kmalloc(sizeof(*entry), GFP_KERNEL);
		if (!entry)
			return notifier_from_errno(-ENOMEM);
		entry->mod = mod;
		entry->names = (const char *)find_kallsyms_symbol_value(mod, "__pibe_inlined");
		list_add_tail(&entry->node, &modules);
	} else if (state == MODULE_STATE_GOING) {
		entry = find_entry(mod);
		if (entry)
			list_del(&entry->node);
		kfree(entry);
	}
	return NOTIFY_OK;
}

static struct notifier_block inlined_notifier = {
	.notifier_call = inlined_notify,
};

static int __init pibe_inlined_init(void)
{
	return register_module_notifier(&inlined_notifier);
}
early_initcall(pibe_inlined_init);
#endif

/* The format is that of ftrace's available_filter_functions. */
static int inlined_show(struct seq_file *m, void *unused)
{
	struct module_names *entry;

	for_each_name(name, __pibe_inlined)
		seq_printf(m, "%s\n", name);

	guard(mutex)(&modules_lock);
	list_for_each_entry(entry, &modules, node) {
		for_each_name(name, entry->names)
			seq_printf(m, "%s [%s]\n", name, module_name(entry->mod));
	}
	return 0;
}

static int inlined_open(struct inode *inode, struct file *file)
{
	return pibe_may_open() ?: single_open(file, inlined_show, NULL);
}

static const struct file_operations inlined_fops = {
	.open		= inlined_open,
	.read		= seq_read,
	.llseek		= seq_lseek,
	.release	= single_release,
};

void __init pibe_create_inlined_file(struct dentry *dir)
{
	debugfs_create_file("inlined", 0400, dir, NULL, &inlined_fops);
}
