// SPDX-License-Identifier: GPL-2.0
/*
 * A live patch of any functions, which counts their calls and changes nothing
 * else. Each parameter is a list with one element for each function:
 *
 *   insmod pibe_livepatch.ko function=vfs_read,veth_xmit object=vmlinux,veth
 */

#include <linux/ftrace.h>
#include <linux/livepatch.h>
#include <linux/module.h>
#include <asm/ibt.h>

#include "livepatch.h"

static char *function[MAX_FUNCTIONS];
static unsigned int nr_functions;
module_param_array(function, charp, &nr_functions, 0);

static char *object[MAX_FUNCTIONS];
module_param_array(object, charp, NULL, 0);
MODULE_PARM_DESC(object, "vmlinux (the default) or a module, whose functions must be adjacent");

static unsigned long sympos[MAX_FUNCTIONS];
module_param_array(sympos, ulong, NULL, 0);
MODULE_PARM_DESC(sympos, "Which function of that name, from 1; 0 (the default) if it is unique");

static unsigned long calls[MAX_FUNCTIONS];
module_param_array(calls, ulong, &nr_functions, 0400);
MODULE_PARM_DESC(calls, "Output: how often each replacement has run");

/* Each object's functions end with an empty entry, and so do the objects. */
static struct klp_func funcs[2 * MAX_FUNCTIONS];
static struct klp_object objs[MAX_FUNCTIONS + 1];
static struct klp_patch patch = { .mod = THIS_MODULE, .objs = objs };
static struct klp_func *func_of[MAX_FUNCTIONS];

/*
 * Return where the original goes on after its ftrace entry. This calls nothing,
 * since any function may be among the patched ones.
 */
unsigned long pibe_count_call(unsigned int index)
{
	void *entry = func_of[index]->old_func;

	xadd(&calls[index], 1);
	if (is_endbr(*(u32 *)entry))
		entry += ENDBR_INSN_SIZE;
	return (unsigned long)entry + MCOUNT_INSN_SIZE;
}

static int __init pibe_livepatch_init(void)
{
	const char *previous = NULL;
	unsigned int nr_objs = 0;

	if (!nr_functions)
		return -EINVAL;

	for (unsigned int i = 0; i < nr_functions; i++) {
		const char *name = object[i] ?: "vmlinux";

		if (!previous || strcmp(name, previous)) {
			objs[nr_objs].name = strcmp(name, "vmlinux") ? name : NULL;
			objs[nr_objs].funcs = &funcs[i + nr_objs];
			nr_objs++;
			previous = name;
		}
		func_of[i] = &funcs[i + nr_objs - 1];
		func_of[i]->old_name = function[i];
		func_of[i]->old_sympos = sympos[i];
		func_of[i]->new_func = pibe_replacements[i];
	}
	return klp_enable_patch(&patch);
}
module_init(pibe_livepatch_init);

static void __exit pibe_livepatch_exit(void)
{
}
module_exit(pibe_livepatch_exit);

MODULE_DESCRIPTION("A live patch for PIBE's tests");
MODULE_INFO(livepatch, "Y");
MODULE_LICENSE("GPL");
