// SPDX-License-Identifier: GPL-2.0
/*
 * Tracers and live patches hook a function's entry point, which its inlined
 * copies do not pass. A tracer's user is told; a live patch is refused.
 */
#define pr_fmt(fmt) "pibe: " fmt

#include <linux/ftrace.h>
#include <linux/kallsyms.h>
#include <linux/module.h>
#include <linux/pibe.h>
#include <linux/printk.h>

#ifdef CONFIG_DYNAMIC_FTRACE
#include "../../trace/trace.h"
#endif

#include "inlined.h"

#define REMEDY		"add it to CONFIG_PIBE_KEEP_WHOLE and relink"
#define LIST		"/sys/kernel/debug/pibe/inlined"
/* An ftrace filter may name thousands of functions, so warn only of the first few. */
#define MAX_WARNINGS	5

int pibe_check_live_patch(struct module *mod, const char *function)
{
	if (!pibe_is_inlined(mod, function))
		return 0;

	pr_err("cannot live-patch %s: its inlined copies would stay unpatched. To keep it whole, "
	       REMEDY "\n", function);
	return -EINVAL;
}

static bool warn_if_inlined(unsigned long addr)
{
	char name[KSYM_NAME_LEN];
	struct module *mod;
	bool inlined;

	scoped_guard(preempt) {
		mod = __module_text_address(addr);
		if (lookup_symbol_name(addr, name) || !try_module_get(mod))
			return false;
	}
	inlined = pibe_is_inlined(mod, name);
	module_put(mod);

	if (inlined)
		pr_warn_ratelimited("tracers will miss the inlined calls to %s. To keep it whole, "
				    REMEDY "\n", name);
	return inlined;
}

/* A kprobe is being registered at @addr. */
void pibe_note_probe(unsigned long addr)
{
	warn_if_inlined(addr);
}

#ifdef CONFIG_DYNAMIC_FTRACE
static void warn_of_many(void)
{
	pr_warn_ratelimited("tracers will miss calls to the functions in " LIST
			    ". To keep one whole, " REMEDY "\n");
}

/* The functions to trace are changing from @old to @new. */
void pibe_note_filter(struct ftrace_hash *old, struct ftrace_hash *new)
{
	struct ftrace_func_entry *entry;
	unsigned int warnings = 0;

	for (unsigned long i = 0; i < 1UL << new->size_bits; i++) {
		hlist_for_each_entry(entry, &new->buckets[i], hlist) {
			if (!ftrace_lookup_ip(old, entry->ip))
				warnings += warn_if_inlined(entry->ip);
			if (warnings == MAX_WARNINGS) {
				warn_of_many();
				return;
			}
		}
		cond_resched();
	}
}

/* @ops is starting. With no filter, it means to see every function. */
void pibe_note_tracer(struct ftrace_ops *ops)
{
	if (ftrace_hash_empty(ops->func_hash->filter_hash))
		warn_of_many();
}
#endif
