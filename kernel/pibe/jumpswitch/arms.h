/* SPDX-License-Identifier: GPL-2.0 */
/* The targets that have been learned. All of it needs pibe_jumpswitch_lock. */
#ifndef _KERNEL_PIBE_JUMPSWITCH_ARMS_H
#define _KERNEL_PIBE_JUMPSWITCH_ARMS_H

#include <linux/pibe_jumpswitch.h>

/**
 * struct pibe_learned_arm - a target of a branch
 * @target: the address, weighted by its misses in one epoch before it had an arm
 * @epoch: when those were counted
 * @installed: the arm is in the branch's stub, and no longer just a candidate
 */
struct pibe_learned_arm {
	struct pibe_target target;
	u32 epoch;
	bool installed;
};

/**
 * struct pibe_learned - a branch with at least one arm, or one that awaits its patch
 * @branch: the branch that the arms belong to
 * @arms: at most %PIBE_MAX_LEARNED_ARMS
 * @nr_arms: their number
 * @lost_arm: the stub has an arm that is no longer among these; pibe_install_arms()
 *	always ends that state, since nothing else knows of the arm
 */
struct pibe_learned {
	struct pibe_branch *branch;
	struct pibe_learned_arm *arms;
	unsigned int nr_arms;
	bool lost_arm;
};

struct pibe_learned_totals {
	unsigned int switches, arms;
	size_t bytes;
	u64 patches, failures;
};

extern u32 pibe_epoch;

/* Returns the first learned branch that ends at or after @address, or NULL. */
struct pibe_learned *pibe_learned_from(unsigned long address);

#define pibe_for_each_learned(learned)				\
	for (learned = pibe_learned_from(0); learned;		\
	     learned = pibe_learned_from(learned->branch->end + 1L))

/* Take a recorded miss as a candidate for an arm, if it is a real branch and target. */
void pibe_propose_arm(u64 key, u32 misses);
void pibe_forget_all(void);

struct pibe_learned_totals pibe_learned_totals(void);

#endif /* _KERNEL_PIBE_JUMPSWITCH_ARMS_H */
