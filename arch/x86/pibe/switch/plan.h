/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The format of the plan: the switches that objtool chooses at build time and
 * the kernel applies at boot. Until boot, every branch in the image still goes
 * to a thunk, which is what objtool has checked.
 *
 * The section .pibe_switches lists each switch as its sites (the branches to
 * patch), followed by its arms (the targets to compare with). The section
 * .pibe_stubs is empty text, large enough for the code of all the switches.
 *
 * For JumpSwitches, PIBE_LEARNABLE_SECTION lists every function, and the sites
 * that may be patched while the kernel runs.
 */
#ifndef _ARCH_X86_PIBE_SWITCH_PLAN_H
#define _ARCH_X86_PIBE_SWITCH_PLAN_H

#include <linux/types.h>

enum pibe_plan_type {
	PIBE_PLAN_RETURN,	/* a site: a jump to the return thunk */
	PIBE_PLAN_CALL,		/* a site: a call or jump to an indirect thunk */
	PIBE_PLAN_ARM,		/* a target */
	PIBE_PLAN_FUNCTION,
};

#define PIBE_LEARNABLE_SECTION	".init.pibe_learnable"
/* A flag of a function: it is compiled C, with the usual calling convention. */
#define PIBE_FUNCTION_IS_C	0x1

/* A flag of an arm: its target may use any register, not only those that C keeps. */
#define PIBE_ARM_ALL_REGISTERS	0x1
/*
 * A flag of an arm: its target is a return address only if an alternative has
 * put a call before it, which depends on the CPU.
 */
#define PIBE_ARM_IF_CALLED	0x2

/**
 * struct pibe_plan_entry - a site or an arm
 * @offset: from this field to the branch or to its target
 * @type: an &enum pibe_plan_type
 * @detail: the length of a site's branch, or the flags of an arm or a function
 * @weight: how likely an arm is, against the others of its switch; the size of a
 *	function; or the flags of every arm that a learnable site gets
 */
struct pibe_plan_entry {
	s32 offset;
	u8 type;
	u8 detail;
	u16 weight;
};

extern const struct pibe_plan_entry __pibe_plan_start[], __pibe_plan_end[];
extern const struct pibe_plan_entry __pibe_learnable_start[], __pibe_learnable_end[];

#define PIBE_MAX_ARMS		1024
/* A switch with fewer arms than this is a plain chain of compares. */
#define PIBE_MIN_TREE_ARMS	6

/* Upper bounds, in bytes, on the parts of a stub. Their sum is room enough for it. */
#define PIBE_RETURN_ARM_SIZE	64
#define PIBE_ALL_REGISTERS_SIZE	25	/* more, with PIBE_ARM_ALL_REGISTERS */
#define PIBE_CALL_ARM_SIZE	46
#define PIBE_STUB_END_SIZE	6
#define PIBE_TREE_SIZE		4	/* more for each arm of a tree */
#define PIBE_MAX_ARM_SIZE	(PIBE_RETURN_ARM_SIZE + PIBE_ALL_REGISTERS_SIZE + PIBE_TREE_SIZE)

#endif /* _ARCH_X86_PIBE_SWITCH_PLAN_H */
