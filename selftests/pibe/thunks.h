/* SPDX-License-Identifier: GPL-2.0 */
/* Where the thunks of the live text are, and what they do, found by following their instructions. */
#ifndef PIBE_THUNKS_H
#define PIBE_THUNKS_H

#include <stdbool.h>
#include <stddef.h>

/* The one definition of a thunk. It also explains the two enums below. */
#define THUNK_LIST "../../../../arch/x86/pibe/thunk_list.h"

enum entry_kind {
	ENTRY_RETURN, ENTRY_CPU_RETURN, ENTRY_NAMED_RETURN, ENTRY_INDIRECT, ENTRY_NAMED_INDIRECT,
	ENTRY_UNTRAINING,
};

enum sites {
	SITES_LINKED, SITES_PATCHED, SITES_LEARNED, SITES_CALL_DEPTH, SITES_PRIVATE, SITES_NONE,
};

/* Used in place of a register number when the operand is the return address. */
#define RETURN_ADDRESS	(-1)
#define NO_OPERAND	(-2)

/* A place where a thunk is entered. */
struct entry {
	unsigned long addr;
	enum entry_kind kind;
	enum sites sites;
	/* Where the target is: a register's number, or RETURN_ADDRESS. */
	int operand;
};

/* In the order of their addresses. */
extern struct entry *entries;
extern size_t nr_entries;

/* Each holds on every path from a thunk's entry to the branch that leaves it. */
struct protection {
	/* A RET leaves, with a speculation trap on top of the return stack buffer. */
	bool trapped;
	/* The target is loaded and fenced directly before the RET or the stock thunk. */
	bool fenced;
	/* The path runs through the stock return thunk, if there is one. */
	bool stock;
	/* The path is taken only if the target starts with ENDBR64. */
	bool checks_endbr;
	/* An INT3 follows each unconditional jump, and the RET. */
	bool stops_straight_line;
};

/* Call after load_text(). @stock_thunk is the CPU's own return thunk, or 0. */
void find_thunks(unsigned long stock_thunk);

bool in_thunks(unsigned long addr);
/* NULL unless a thunk may be entered at @addr. */
const struct entry *entry_at(unsigned long addr);
struct protection protection_from(const struct entry *entry);

/* What the JumpSwitch recorder that is entered at @addr records, or NO_OPERAND if none is. */
int recorded_operand(unsigned long addr);

#endif /* PIBE_THUNKS_H */
