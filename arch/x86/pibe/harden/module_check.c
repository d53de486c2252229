// SPDX-License-Identifier: GPL-2.0
/*
 * One bare branch in a module would undo the defences without a sign, so only
 * modules that have passed "objtool --pibe" are loaded.
 */
#define pr_fmt(fmt) "pibe: " fmt

#include <linux/errno.h>
#include <linux/pibe.h>
#include <linux/printk.h>
#include <linux/seq_buf.h>

#include "harden.h"

/*
 * An unchecked module has been loaded. This stays set after it is unloaded,
 * since it may have left code of its own behind.
 */
static bool let_in_unchecked;

/* @info is the module's PIBE_MODULE_INFO, or NULL if it has none. */
int pibe_check_module(const char *name, const char *info)
{
	if (info || !pibe_any_defence(pibe_state.on))
		return 0;

	if (!pibe_state.any_module) {
		pr_err("refusing module %s: it was not built against a hardened kernel, so it may hold unthunked branches. Rebuild it against this kernel, or boot with pibe=anymodule\n",
		       name);
		return -ENOEXEC;
	}

	pr_warn("module %s may hold unthunked branches\n", name);
	WRITE_ONCE(let_in_unchecked, true);
	return 0;
}

void pibe_describe_modules(struct seq_buf *out)
{
	const char *state = "checked";

	if (!pibe_any_defence(pibe_state.on))
		state = "any (no defence is on)";
	else if (READ_ONCE(let_in_unchecked))
		state = "UNPROTECTED (an unchecked one was loaded; see the kernel log)";
	else if (pibe_state.any_module)
		state = "any (pibe=anymodule); all were checked so far";
	seq_buf_printf(out, "modules: %s\n", state);
}
