// SPDX-License-Identifier: GPL-2.0
/*
 * Rewrite the thunks at boot so that every branch takes the route that select.c
 * has chosen, and then apply the switches.
 */

#include <linux/init.h>
#include <linux/kprobes.h>
#include <linux/log2.h>
#include <linux/panic.h>
#include <linux/string.h>
#include <asm/cpufeature.h>
#include <asm/ibt.h>
#include <asm/nospec-branch.h>
#include <asm/pibe.h>
#include <asm/text-patching.h>

#include "../endbr.h"
#include "harden.h"

static void __init poke_jump(u8 *addr, const void *dest)
{
	u8 jump[PIBE_JUMP_SIZE];

	pibe_write_jump(jump, addr, dest);
	text_poke_early(addr, jump, sizeof(jump));
}

/* Returns the offset in a retpoline of the MOV that follows its speculation trap. */
static unsigned int __init find_target_store(const u8 *thunk, unsigned int size)
{
	static const u8 trap[PIBE_TRAP_SIZE] __initconst = {
		CALL_INSN_OPCODE, 1, 0, 0, 0, INT3_INSN_OPCODE
	};
	const unsigned int last = size - PIBE_STORE_TARGET_SIZE - PIBE_JUMP_SIZE;

	/* objtool takes a constant address inside a thunk for a pointer that lacks its ENDBR. */
	OPTIMIZER_HIDE_VAR(thunk);
	for (unsigned int store = sizeof(trap); store <= last; store++) {
		if (!memcmp(thunk + store - sizeof(trap), trap, sizeof(trap)))
			return store;
	}
	/* Carrying on would report defences that are not there. */
	panic("pibe: %pS is not a retpoline; boot with pibe=off\n", thunk);
}

/*
 * A stock retpoline ends in a return, which would now go through PIBE's return
 * retpoline as well. One speculation trap is enough, so replace that return
 * with a jump straight to the fence.
 */
static void __init fence_retpolines(struct pibe_retpolines *array, retpoline_thunk_t *thunks)
{
	for (int reg = 0; reg < PIBE_NR_REGISTERS; reg++) {
		array->store = find_target_store(thunks[reg], RETPOLINE_THUNK_SIZE);
		poke_jump(thunks[reg] + array->store + PIBE_STORE_TARGET_SIZE, pibe_fenced_return);
	}
	array->start = thunks[0];
	array->order = ilog2(RETPOLINE_THUNK_SIZE);
}

/*
 * Divert each stock retpoline, just before its trap, to the one in
 * endbr_thunks.S for the same register, which first checks that the target has
 * an ENDBR.
 */
static void __init check_endbr(struct pibe_state *state)
{
	struct pibe_retpolines *checking = &state->retpolines[ARRAY_SIZE(state->retpolines) - 1];

	*checking = (struct pibe_retpolines){
		.start = pibe_endbr_thunk_array,
		.order = PIBE_ENDBR_THUNK_ORDER,
		.store = find_target_store(pibe_endbr_thunk_array, 1 << PIBE_ENDBR_THUNK_ORDER),
	};
	pibe_catch_missing_endbr();

	for (struct pibe_retpolines *array = state->retpolines; array < checking; array++) {
		for (int reg = 0; array->start && reg < PIBE_NR_REGISTERS; reg++)
			poke_jump(array->start + (reg << array->order) + array->store - PIBE_TRAP_SIZE,
				  checking->start + (reg << checking->order));
	}
}

/*
 * Returns the thunk whose sites may be switched, or NULL if no return may be.
 *
 * A return switch executes no RET, so its caller's entry stays in the RSB. A
 * later RET that was predicted from the RSB would run that caller's code,
 * unguarded, with another function's registers. So returns are switched only if
 * no return uses the RSB.
 */
static void * __init switched_return_thunk(const struct pibe_state *state)
{
	return state->route.ignores_rsb && !state->no_return_switches ? x86_return_thunk : NULL;
}

/*
 * Likewise for indirect branches. Call depth tracking counts each indirect call
 * inside its thunk, so a switch would let calls go uncounted.
 */
static void * __init switched_indirect_thunks(const struct pibe_state *state)
{
	return cpu_feature_enabled(X86_FEATURE_CALL_DEPTH) ? NULL : state->retpolines[0].start;
}

/* Runs after the stock patching, on one CPU and with NMIs stopped. */
void __init pibe_patch_text(void)
{
	struct pibe_state *state = &pibe_state;

	if (state->turned_off_by)
		return;

	if (state->route.exit_to_stock)
		poke_jump(pibe_thunk_exit, state->stock_thunk);
	if (state->route.private != PIBE_ENTER_NEVER)
		poke_jump(pibe_private_return, pibe_entry_address(state->route.private));

	if (cpu_wants_rethunk())
		pibe_thunk_early_code();

	if (boot_cpu_has(X86_FEATURE_RETPOLINE) && !boot_cpu_has(X86_FEATURE_RETPOLINE_LFENCE))
		fence_retpolines(&state->retpolines[0], __x86_indirect_thunk_array);
	if (cpu_feature_enabled(X86_FEATURE_CALL_DEPTH)) {
		fence_retpolines(&state->retpolines[1], __x86_indirect_call_thunk_array);
		fence_retpolines(&state->retpolines[2], __x86_indirect_jump_thunk_array);
	}

	if (HAS_KERNEL_IBT && state->checks_endbr)
		check_endbr(state);

	if (IS_ENABLED(CONFIG_PIBE_STUBS) && !state->no_switches)
		state->switches = pibe_apply_switches(switched_return_thunk(state),
						      switched_indirect_thunks(state));
}

/*
 * Forbid kprobes in the thunks and switches. The handler of a probe's INT3
 * returns through them itself, and would hit the probe again.
 */
#ifdef CONFIG_KPROBES
static int __init pibe_forbid_kprobes(void)
{
	return kprobe_add_area_blacklist((unsigned long)__x86_indirect_thunk_array,
					 (unsigned long)__pibe_switches_end);
}
core_initcall(pibe_forbid_kprobes);
#endif
