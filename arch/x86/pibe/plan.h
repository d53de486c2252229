/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The switches that objtool plans and the kernel applies at boot. Until then
 * the image holds only thunks, which is what objtool has checked.
 *
 * .pibe_switches lists each switch as its sites, then its arms. .pibe_stubs is
 * empty text, large enough for all their stubs.
 */
#ifndef _ARCH_X86_PIBE_PLAN_H
#define _ARCH_X86_PIBE_PLAN_H

#include <linux/types.h>

enum pibe_plan_type {
	PIBE_PLAN_RETURN,	/* a site: a jump to the return thunk */
	PIBE_PLAN_CALL,		/* a site: a call or jump to an indirect thunk */
	PIBE_PLAN_ARM,		/* a target */
};

/* The target may use any register, not only those of the C calling convention. */
#define PIBE_ARM_ALL_REGISTERS	0x1
/* The target is a return address only if an alternative put a call before it. */
#define PIBE_ARM_IF_CALLED	0x2

/**
 * struct pibe_plan_entry - a site or an arm
 * @offset: from this field to the branch or to its target
 * @type: an &enum pibe_plan_type
 * @detail: the length of a site's branch, or an arm's PIBE_ARM_* flags
 * @weight: how likely an arm is, against the others of its switch
 */
struct pibe_plan_entry {
	s32 offset;
	u8 type;
	u8 detail;
	u16 weight;
};

extern const struct pibe_plan_entry __pibe_plan_start[], __pibe_plan_end[];

#define PIBE_MAX_ARMS		1024
/* A switch with fewer arms than this is a plain chain of compares. */
#define PIBE_MIN_TREE_ARMS	6

/* The emitter's sizes: no stub is larger than the sum of its parts. */
#define PIBE_RETURN_ARM_SIZE	63
#define PIBE_ALL_REGISTERS_SIZE	25	/* more, with PIBE_ARM_ALL_REGISTERS */
#define PIBE_CALL_ARM_SIZE	45
#define PIBE_STUB_END_SIZE	5
#define PIBE_TREE_SIZE		4	/* more for each arm of a tree */

#endif /* _ARCH_X86_PIBE_PLAN_H */
