// SPDX-License-Identifier: GPL-2.0
/*
 * Decide at boot which thunks are used. Stock Linux patches thunks out wherever
 * the CPU is not known to need them. PIBE keeps them in, in addition to every
 * mitigation that stock Linux selects.
 */
#define pr_fmt(fmt) "pibe: " fmt

#include <kunit/visibility.h>
#include <linux/cpu.h>
#include <linux/export.h>
#include <linux/init.h>
#include <linux/string.h>
#include <asm/cfi.h>
#include <asm/cpufeature.h>
#include <asm/ibt.h>
#include <asm/nospec-branch.h>
#include <asm/pibe.h>

#include "harden.h"

struct pibe_state pibe_state __ro_after_init;
EXPORT_SYMBOL_IF_KUNIT(pibe_state);

/* "pibe verify" reads these from the vmlinux file, and relies on their order. */
static const bool pibe_build_options[] __initconst __used = {
	IS_ENABLED(CONFIG_PIBE_RETPOLINE) || IS_ENABLED(CONFIG_PIBE_LVI),
	IS_ENABLED(CONFIG_PIBE_RETURN_RETPOLINE),
	IS_ENABLED(CONFIG_PIBE_LVI),
	IS_ENABLED(CONFIG_PIBE_POLICY_PAPER),
};

/* No emulator has IBT, so tests boot with pibe=endbr to turn the ENDBR check on. */
static bool pretend_ibt __initdata;

static int __init parse_pibe(char *arg)
{
	if (arg && !strcmp(arg, "off"))
		pibe_state.turned_off_by = "pibe=off";
	else if (arg && !strcmp(arg, "noswitch"))
		pibe_state.no_switches = true;
	else if (arg && !strcmp(arg, "noreturnswitch"))
		pibe_state.no_return_switches = true;
	else if (arg && !strcmp(arg, "anymodule"))
		pibe_state.any_module = true;
	else if (IS_ENABLED(CONFIG_PIBE_KUNIT_TEST) && arg && !strcmp(arg, "endbr"))
		pretend_ibt = true;
	else
		pr_err("ignoring unknown option pibe=%s\n", arg ?: "");
	return 0;
}
early_param("pibe", parse_pibe);

/* Combine the defences that are @on with the return thunk that stock Linux selected. */
struct pibe_route pibe_choose_route(struct pibe_defences on, enum pibe_stock_thunk stock)
{
	enum pibe_entry entry = on.lvi ? PIBE_ENTER_FENCE : PIBE_ENTER_NEVER;
	struct pibe_route route = {
		.ignores_rsb = on.return_retpoline || stock == PIBE_STOCK_SAFE_RET,
	};

	if (on.return_retpoline && stock != PIBE_STOCK_SAFE_RET)
		entry = PIBE_ENTER_RETPOLINE;

	/*
	 * With call depth tracking, the stock thunk comes first and PIBE's
	 * second. In the other order, refilling the RSB would bury PIBE's trap,
	 * and the RET would no longer follow the fence directly.
	 */
	if (stock == PIBE_STOCK_CALL_DEPTH) {
		route.private = entry;
	} else {
		route.site = entry;
		route.exit_to_stock = stock != PIBE_STOCK_NONE;
	}
	return route;
}
EXPORT_SYMBOL_IF_KUNIT(pibe_choose_route);

/* FineIBT relies on the CPU's own check, which does not see a retpoline's RET. */
static void __init replace_fineibt(void)
{
#ifdef CONFIG_FINEIBT
	/* Without IBT, a call could skip FineIBT's check in the callee. */
	if (cfi_mode == CFI_FINEIBT)
		pr_notice("using kCFI, since cfi=fineibt cannot check retpolines\n");
	if (cfi_mode == CFI_AUTO || cfi_mode == CFI_FINEIBT)
		cfi_mode = CFI_KCFI;
#endif
}

/*
 * Runs after SRSO selection, whose IBPB modes clear X86_FEATURE_RETHUNK, and
 * after BHI selection, which would take our retpolines as a reason to skip
 * BHI_DIS_S. Runs before ITS selection, which must know about them.
 */
void __init pibe_force_thunks(void (*disable_rrsba)(void))
{
	struct pibe_defences *on = &pibe_state.on;

	if (!pibe_state.turned_off_by && cpu_mitigations_off())
		pibe_state.turned_off_by = "mitigations=off";
	if (pibe_state.turned_off_by)
		return;

	on->lvi = IS_ENABLED(CONFIG_PIBE_LVI);
	on->return_retpoline = IS_ENABLED(CONFIG_PIBE_RETURN_RETPOLINE);
	/* The fence for indirect branches is inside their retpolines. */
	on->retpoline = IS_ENABLED(CONFIG_PIBE_RETPOLINE) || on->lvi;

	if (on->retpoline) {
		replace_fineibt();
		pibe_state.checks_endbr = HAS_KERNEL_IBT &&
					  (boot_cpu_has(X86_FEATURE_IBT) || pretend_ibt);
		/* A forced feature overrides a clear, so undo any forcing first. */
		clear_bit(X86_FEATURE_RETPOLINE_LFENCE, (unsigned long *)cpu_caps_set);
		setup_clear_cpu_cap(X86_FEATURE_RETPOLINE_LFENCE);
		setup_force_cpu_cap(X86_FEATURE_RETPOLINE);
	}

	/* The IBPB modes turn return thunks off, but leave x86_return_thunk set. */
	if (!boot_cpu_has(X86_FEATURE_RETHUNK))
		x86_return_thunk = __x86_return_thunk;
	if (on->return_retpoline || on->lvi)
		setup_force_cpu_cap(X86_FEATURE_RETHUNK);

	/* The other CPUs inherit this through x86_spec_ctrl_base. */
	if (pibe_any_defence(*on))
		disable_rrsba();
}

static enum pibe_stock_thunk __init classify_stock_thunk(void *thunk)
{
	if (!thunk)
		return PIBE_STOCK_NONE;
	if (thunk == srso_return_thunk || thunk == srso_alias_return_thunk)
		return PIBE_STOCK_SAFE_RET;
	if (thunk == call_depth_return_thunk)
		return PIBE_STOCK_CALL_DEPTH;
	return PIBE_STOCK_PLACED_RET;
}

/* Runs once stock Linux has made its last choice of return thunk. */
void __init pibe_wrap_return_thunk(void)
{
	struct pibe_state *state = &pibe_state;

	if (boot_cpu_has(X86_FEATURE_RETHUNK) && x86_return_thunk != __x86_return_thunk)
		state->stock_thunk = x86_return_thunk;
	if (state->turned_off_by)
		return;

	state->route = pibe_choose_route(state->on, classify_stock_thunk(state->stock_thunk));
	if (state->route.site != PIBE_ENTER_NEVER)
		x86_return_thunk = (void *)pibe_entry_address(state->route.site);
}
