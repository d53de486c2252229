// SPDX-License-Identifier: GPL-2.0
/* Describe which defences and switches are on, for the boot log and for debugfs. */

#include <linux/pibe.h>
#include <linux/seq_buf.h>
#include <linux/string_choices.h>
#include <asm/cpu.h>
#include <asm/cpufeature.h>
#include <asm/msr-index.h>
#include <asm/nospec-branch.h>

#include "harden/harden.h"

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

/*
 * With RRSBA, a RET that finds the return stack buffer (RSB) empty is predicted
 * like an indirect branch, so the user needs to know whether it is disabled.
 */
static void describe_rrsba(struct seq_buf *out)
{
	const char *state = "on";

	if (!(x86_read_arch_cap_msr() & ARCH_CAP_RRSBA))
		state = "absent";
	else if (x86_spec_ctrl_base & SPEC_CTRL_RRSBA_DIS_S)
		state = "disabled";
	else if (!boot_cpu_has(X86_FEATURE_RRSBA_CTRL))
		state = "on (this CPU cannot disable it)";
	seq_buf_printf(out, "rrsba: %s\n", state);
}

static void describe_switch_kind(struct seq_buf *out, const char *name, unsigned int sites,
				 bool learns, const char *why_not)
{
	if (learns)
		seq_buf_printf(out, "%s: on (%u sites at boot)\n", name, sites);
	else if (sites)
		seq_buf_printf(out, "%s: on (%u sites)\n", name, sites);
	else
		seq_buf_printf(out, "%s: off (%s)\n", name, why_not);
}

static void describe_switches(struct seq_buf *out, const struct pibe_state *state)
{
	const char *why_not = state->turned_off_by;

	if (!IS_ENABLED(CONFIG_PIBE_STUBS))
		why_not = "not configured";
	else if (state->no_switches)
		why_not = "pibe=noswitch";

	describe_switch_kind(out, "return-switches", state->switches.returns,
			     state->switches.learns_returns,
			     why_not ?: state->no_return_switches ? "pibe=noreturnswitch" :
					state->route.ignores_rsb ? "none planned" :
					"other returns use the RSB");
	describe_switch_kind(out, "call-switches", state->switches.calls,
			     state->switches.learns_calls,
			     why_not ?: "none planned for the thunks in use");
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
	if (IS_ENABLED(CONFIG_PIBE_HARDEN)) {
		describe_return_thunk(out, &pibe_state);
		seq_buf_printf(out, "endbr-check: %s\n", str_on_off(pibe_state.checks_endbr));
		describe_rrsba(out);
		describe_switches(out, &pibe_state);
		if (IS_ENABLED(CONFIG_MODULES))
			pibe_describe_modules(out);
	}
}
