/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The marks by which the LLVM plugin tells objtool how often each call runs.
 * They are an array of struct mark in a section that the final link discards.
 * scripts/pibe/plugin/Transform/SwitchMarks.cpp writes them; marks.c reads them.
 */
#ifndef _OBJTOOL_PIBE_MARK_FORMAT_H
#define _OBJTOOL_PIBE_MARK_FORMAT_H

#include <linux/types.h>

#define MARKS_SECTION	".discard.pibe_marks"

enum mark_kind {
	/*
	 * These stand just before a call, and have the values of enum pibe_kind.
	 * The first three name no target, since the machine code shows it.
	 */
	MARK_DIRECT,
	MARK_BUILTIN,
	MARK_ASM,
	MARK_INDIRECT,
	MARK_STATIC,
	/* The target is a function, and the weight is how often it is entered. */
	MARK_C_FUNCTION,
	MARK_REGISTER_SAVING_FUNCTION,
	/* The weight is the room for switches, as a fraction of the text. */
	MARK_STUB_BUDGET,
	/* The target is a function that matches CONFIG_PIBE_NO_OPTIMIZE. */
	MARK_LEFT_ALONE,
};

/**
 * struct mark - one fact about a call, a function or the whole link
 * @place: the address just before the call, or 0 if the mark is not of a call
 * @target: the address of a function, or 0
 * @kind: an &enum mark_kind
 * @weight: how often the call runs, unless the kind gives it another meaning
 */
struct mark {
	u64 place;
	u64 target;
	u32 kind;
	float weight;
};

#endif /* _OBJTOOL_PIBE_MARK_FORMAT_H */
