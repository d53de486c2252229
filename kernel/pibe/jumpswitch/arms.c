// SPDX-License-Identifier: GPL-2.0
/*
 * Decide which targets deserve an arm, within the budget of bytes.
 *
 * Only misses are counted, not hits. So an arm keeps the weight with which it
 * was learned, and that weight halves every HALF_LIFE_EPOCHS. An arm is dropped
 * only when a heavier one needs its room. If it was still in use, its target
 * misses again, and it comes back.
 */
#include <kunit/visibility.h>
#include <linux/bitops.h>
#include <linux/bug.h>
#include <linux/export.h>
#include <linux/slab.h>
#include <linux/xarray.h>

#include "arms.h"

#define HALF_LIFE_EPOCHS	64
/* Weights are ranked by their highest bit. */
#define NR_RANKS		(BITS_PER_TYPE(u32) + 1)

DEFINE_MUTEX(pibe_jumpswitch_lock);
EXPORT_SYMBOL_IF_KUNIT(pibe_jumpswitch_lock);
u32 pibe_epoch;

/* Every struct pibe_learned, indexed by the end of its branch. */
static DEFINE_XARRAY(all_learned);
static struct pibe_target targets[PIBE_MAX_LEARNED_ARMS];
static u64 patches, failures;
/* Some branch has a candidate, or awaits a patch that failed. */
static bool unsettled;

#define for_each_arm(arm, learned) \
	for (arm = (learned)->arms; arm < (learned)->arms + (learned)->nr_arms; arm++)

struct pibe_learned *pibe_learned_from(unsigned long address)
{
	return xa_find(&all_learned, &address, ULONG_MAX, XA_PRESENT);
}
EXPORT_SYMBOL_IF_KUNIT(pibe_learned_from);

static u32 weight_of(const struct pibe_learned_arm *arm)
{
	return arm->target.weight >> min((pibe_epoch - arm->epoch) / HALF_LIFE_EPOCHS, 31U);
}

static void free_learned(struct pibe_learned *learned)
{
	xa_erase(&all_learned, learned->branch->end);
	kfree(learned->arms);
	kfree(learned);
}

static struct pibe_learned *add_learned(struct pibe_branch *branch)
{
	struct pibe_learned *learned __free(kfree) = kzalloc(sizeof(*learned), GFP_KERNEL);

	if (!learned || xa_insert(&all_learned, branch->end, learned, GFP_KERNEL))
		return NULL;
	learned->branch = branch;
	return no_free_ptr(learned);
}

/* Returns the place for an arm of this @weight, or NULL if it is not worth one. */
static struct pibe_learned_arm *make_room(struct pibe_learned *learned, u32 weight)
{
	struct pibe_learned_arm *arm, *lightest = learned->arms;

	if (learned->nr_arms < PIBE_MAX_LEARNED_ARMS) {
		arm = krealloc_array(learned->arms, learned->nr_arms + 1, sizeof(*arm), GFP_KERNEL);
		if (!arm)
			return NULL;
		learned->arms = arm;
		return arm + learned->nr_arms++;
	}

	for_each_arm(arm, learned) {
		if (weight_of(arm) < weight_of(lightest))
			lightest = arm;
	}
	/*
	 * Demand twice the weight, or two equal targets would evict each other
	 * for ever.
	 */
	if (weight / 2 <= weight_of(lightest))
		return NULL;
	learned->lost_arm |= lightest->installed;
	return lightest;
}

void pibe_propose_arm(u64 key, u32 misses)
{
	s32 end = upper_32_bits(key), target = lower_32_bits(key);
	struct pibe_learned *learned = xa_load(&all_learned, end);
	struct pibe_branch *branch = pibe_branch_from(end);
	struct pibe_learned_arm *arm;

	if (!branch || branch->end != end || branch->pinned)
		return;

	if (learned) {
		for_each_arm(arm, learned) {
			if (arm->target.address != target)
				continue;
			/*
			 * Add another CPU's misses to a candidate. Those of an
			 * installed arm date from before its patch.
			 */
			if (!arm->installed)
				arm->target.weight = min_t(u64, (u64)arm->target.weight + misses,
							   U32_MAX);
			return;
		}
	}

	if (!pibe_may_target(branch, target))
		return;
	learned = learned ?: add_learned(branch);
	arm = learned ? make_room(learned, misses) : NULL;
	if (arm)
		*arm = (struct pibe_learned_arm){ { target, misses }, pibe_epoch };
	unsettled |= learned && (arm || !learned->nr_arms);
}
EXPORT_SYMBOL_IF_KUNIT(pibe_propose_arm);

static void drop_arm(struct pibe_learned *learned, struct pibe_learned_arm *arm)
{
	learned->lost_arm |= arm->installed;
	*arm = learned->arms[--learned->nr_arms];
}

/* An installed arm outranks a candidate of about its weight. */
static unsigned int rank_of(const struct pibe_learned_arm *arm)
{
	return 2 * fls(weight_of(arm)) + arm->installed;
}

/* Returns the lowest rank whose arms fit the budget, beside all those above it. */
static unsigned int lowest_rank_that_fits(void)
{
	size_t bytes[2 * NR_RANKS] = {}, total = 0;
	unsigned int rank = ARRAY_SIZE(bytes);
	struct pibe_learned_arm *arm;
	struct pibe_learned *learned;

	pibe_for_each_learned(learned) {
		for_each_arm(arm, learned)
			bytes[rank_of(arm)] += pibe_arm_bytes(learned->branch);
	}
	while (rank && total + bytes[rank - 1] <= pibe_arm_budget())
		total += bytes[--rank];
	return rank;
}

static bool is_stale(const struct pibe_learned *learned)
{
	const struct pibe_learned_arm *arm;

	for_each_arm(arm, learned) {
		if (!arm->installed)
			return true;
	}
	return learned->lost_arm;
}

static int patch(struct pibe_learned *learned)
{
	struct pibe_learned_arm *arm;
	int err;

	for_each_arm(arm, learned) {
		targets[arm - learned->arms].address = arm->target.address;
		targets[arm - learned->arms].weight = weight_of(arm);
	}
	err = pibe_switch_branch(learned->branch, targets, learned->nr_arms);
	if (err) {
		failures++;
		return err;
	}

	for_each_arm(arm, learned)
		arm->installed = true;
	learned->lost_arm = false;
	patches++;
	return 0;
}

static void unswitch(struct pibe_learned *learned)
{
	while (learned->nr_arms)
		drop_arm(learned, learned->arms);
	if (learned->lost_arm)
		WARN_ON_ONCE(patch(learned));
	free_learned(learned);
}

/*
 * Bring one branch's stub up to date. If that fails, new arms can wait for
 * another try. An arm that was dropped must go now, so then the whole switch is
 * removed.
 */
static void settle(struct pibe_learned *learned)
{
	if (learned->nr_arms && (!is_stale(learned) || !patch(learned)))
		return;

	if (learned->nr_arms && !learned->lost_arm)
		unsettled = true;
	else
		unswitch(learned);
}

bool pibe_install_arms(void)
{
	struct pibe_learned *learned;
	u64 patches_before = patches;
	unsigned long index;
	unsigned int lowest;

	if (!unsettled)
		return false;

	unsettled = false;
	lowest = lowest_rank_that_fits();
	pibe_begin_patching();
	xa_for_each(&all_learned, index, learned) {
		for (unsigned int i = learned->nr_arms; i--;) {
			if (rank_of(&learned->arms[i]) < lowest)
				drop_arm(learned, &learned->arms[i]);
		}
		settle(learned);
		cond_resched();
	}
	pibe_end_patching();
	return patches != patches_before;
}
EXPORT_SYMBOL_IF_KUNIT(pibe_install_arms);

void pibe_forget(const struct pibe_branch *branch)
{
	struct pibe_learned *learned = xa_load(&all_learned, branch->end);

	if (learned)
		free_learned(learned);
}

void pibe_drop_dead_arms(void)
{
	struct pibe_learned *learned;

	pibe_for_each_learned(learned) {
		for (unsigned int i = learned->nr_arms; i--;) {
			if (pibe_target_lives(learned->branch, learned->arms[i].target.address))
				continue;
			drop_arm(learned, &learned->arms[i]);
			unsettled = true;
		}
		cond_resched();
	}
}

void pibe_forget_all(void)
{
	struct pibe_learned *learned;
	unsigned long index;

	pibe_begin_patching();
	xa_for_each(&all_learned, index, learned) {
		unswitch(learned);
		cond_resched();
	}
	pibe_end_patching();
}

struct pibe_learned_totals pibe_learned_totals(void)
{
	struct pibe_learned_totals totals = { .patches = patches, .failures = failures };
	struct pibe_learned *learned;

	pibe_for_each_learned(learned) {
		totals.switches++;
		totals.arms += learned->nr_arms;
		totals.bytes += learned->nr_arms * pibe_arm_bytes(learned->branch);
	}
	return totals;
}
EXPORT_SYMBOL_IF_KUNIT(pibe_learned_totals);
