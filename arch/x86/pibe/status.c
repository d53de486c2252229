// SPDX-License-Identifier: GPL-2.0
/* The defences, for the boot log and for debugfs. */

#include <linux/pibe.h>
#include <linux/seq_buf.h>

#include "harden.h"

static void describe_defence(struct seq_buf *out, const char *name, bool on, const char *why_not)
{
	if (on)
		seq_buf_printf(out, "%s: on\n", name);
	else
		seq_buf_printf(out, "%s: off (%s)\n", name, why_not);
}

static void describe_return_thunk(struct seq_buf *out, const struct pibe_state *state)
{
	const struct pibe_route *route = &state->route;
	const void *first = state->stock_thunk, *second = NULL;

	if (route->site != PIBE_ENTER_NEVER) {
		first = pibe_entry_address(route->site);
		second = state->stock_thunk;
	} else if (route->private != PIBE_ENTER_NEVER) {
		second = pibe_entry_address(route->private);
	}

	/* Without kallsyms, %ps prints the address. */
	if (!first)
		seq_buf_puts(out, "return-thunk: none\n");
	else if (IS_ENABLED(CONFIG_KALLSYMS) && second)
		seq_buf_printf(out, "return-thunk: %ps, then %ps\n", first, second);
	else if (IS_ENABLED(CONFIG_KALLSYMS))
		seq_buf_printf(out, "return-thunk: %ps\n", first);
}

void pibe_describe_defences(struct seq_buf *out)
{
	const char *why_not = "not configured";
	struct pibe_defences on = {};

	if (IS_ENABLED(CONFIG_PIBE_HARDEN)) {
		on = pibe_state.on;
		why_not = pibe_state.turned_off_by ?: why_not;
	}

	describe_defence(out, "retpoline", on.retpoline, why_not);
	describe_defence(out, "return-retpoline", on.return_retpoline, why_not);
	describe_defence(out, "lvi", on.lvi, why_not);
	if (IS_ENABLED(CONFIG_PIBE_HARDEN))
		describe_return_thunk(out, &pibe_state);
}
