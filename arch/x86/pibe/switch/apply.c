// SPDX-License-Identifier: GPL-2.0
/*
 * Apply at boot the switches that objtool has planned; see plan.h. For each
 * switch, write its stub, and then point its sites at the stub instead of the
 * thunk.
 */

#include <linux/bug.h>
#include <linux/cache.h>
#include <linux/compiler.h>
#include <linux/init.h>
#include <linux/unaligned.h>
#include <asm/nospec-branch.h>
#include <asm/pibe.h>
#include <asm/text-patching.h>

#include "../endbr.h"
#include "plan.h"
#include "switch.h"

const long pibe_poison = PIBE_POISON;

static struct pibe_arm arms[PIBE_MAX_ARMS] __initdata;
static u8 code[PIBE_MAX_ARMS * PIBE_MAX_ARM_SIZE + PIBE_STUB_END_SIZE] __initdata;

u8 *pibe_plan_address(const struct pibe_plan_entry *entry)
{
	return offset_to_ptr(&entry->offset);
}

/*
 * Returns the address after the branch at @site, whose last four bytes are its
 * displacement. The stock patching may have dropped a prefix, which leaves a
 * JMP shorter than the plan says.
 */
u8 *pibe_site_end(const struct pibe_plan_entry *site)
{
	u8 *start = pibe_plan_address(site);

	return start + (*start == JMP32_INSN_OPCODE ? JMP32_INSN_SIZE : site->detail);
}

static u8 * __init destination_of(const struct pibe_plan_entry *site)
{
	return pibe_site_end(site) + get_unaligned((s32 *)pibe_site_end(site) - 1);
}

static void __init redirect(const struct pibe_plan_entry *site, const u8 *stub)
{
	s32 displacement = stub - pibe_site_end(site);

	text_poke_early(pibe_site_end(site) - sizeof(displacement), &displacement,
			sizeof(displacement));
}

/* Returns false if @site does not lead to a thunk that may be switched. */
static bool __init find_thunk(struct pibe_switch *sw, const struct pibe_plan_entry *site,
			      u8 *return_thunk, u8 *indirect_thunks)
{
	unsigned long index;

	sw->thunk = (unsigned long)destination_of(site);
	if (site->type == PIBE_PLAN_RETURN) {
		sw->reg = PIBE_RETURN;
		return return_thunk && destination_of(site) == return_thunk;
	}

	index = (sw->thunk - (unsigned long)indirect_thunks) / RETPOLINE_THUNK_SIZE;
	sw->reg = index;
	return indirect_thunks && index < PIBE_NR_REGISTERS;
}

/* Add to @sw the arms from @entry on that suit this boot. Returns the next entry. */
static const struct pibe_plan_entry * __init read_arms(struct pibe_switch *sw, bool of_call,
						       const struct pibe_plan_entry *entry)
{
	for (; entry < __pibe_plan_end && entry->type == PIBE_PLAN_ARM; entry++) {
		u8 *target = pibe_plan_address(entry);

		if ((entry->detail & PIBE_ARM_IF_CALLED) &&
		    target[-CALL_INSN_SIZE] != CALL_INSN_OPCODE)
			continue;
		if (of_call && pibe_misses_endbr(target))
			continue;
		if (WARN_ON_ONCE(sw->nr_arms == PIBE_MAX_ARMS))
			continue;

		sw->arms[sw->nr_arms++] = (struct pibe_arm){
			.target = (unsigned long)target,
			.weight = entry->weight,
			.all_registers = entry->detail & PIBE_ARM_ALL_REGISTERS,
		};
	}
	return entry;
}

/**
 * pibe_apply_switches() - switch the planned sites, while one CPU runs
 * @return_thunk: where every return site leads, or NULL to leave returns alone
 * @indirect_thunks: the array that indirect branches lead to, or NULL likewise
 *
 * With JumpSwitches, this also starts the learning of all that the plan leaves.
 *
 * Return: how many sites were switched.
 */
struct pibe_switch_totals __init pibe_apply_switches(void *return_thunk, void *indirect_thunks)
{
	const struct pibe_plan_entry *entry = __pibe_plan_start;
	struct pibe_switch_totals totals = {};
	u8 *stub = __pibe_switches_start;

	pibe_find_learnable(return_thunk, indirect_thunks);
	while (entry < __pibe_plan_end) {
		struct pibe_switch sw = { .poison = (unsigned long)&pibe_poison, .arms = arms };
		const struct pibe_plan_entry *site = entry;
		unsigned long thunk;
		size_t size;

		while (entry->type != PIBE_PLAN_ARM)
			entry++;
		entry = read_arms(&sw, site->type == PIBE_PLAN_CALL, entry);
		if (!sw.nr_arms || !find_thunk(&sw, site, return_thunk, indirect_thunks))
			continue;

		thunk = sw.thunk;
		size = pibe_learn_behind(pibe_plan_address(site), stub);
		if (size)
			sw.thunk = (unsigned long)stub;
		stub += size;

		size = pibe_emit_switch(code, (unsigned long)stub, &sw);
		if (WARN_ON(size > __pibe_switches_end - stub))
			break;
		text_poke_early(stub, code, size);

		for (; site->type != PIBE_PLAN_ARM; site++) {
			if ((unsigned long)destination_of(site) != thunk)
				continue;
			redirect(site, stub);
			if (site->type == PIBE_PLAN_RETURN)
				totals.returns++;
			else
				totals.calls++;
		}
		stub += size;
	}

	if (pibe_start_learning(stub)) {
		totals.learns_returns = return_thunk;
		totals.learns_calls = indirect_thunks;
	}
	return totals;
}
