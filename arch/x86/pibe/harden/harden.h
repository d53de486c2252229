/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The state of the defences. select.c decides at boot which thunks are used,
 * and patch.c then rewrites the text to match. RSB stands for return stack
 * buffer, from which the CPU predicts the target of a RET.
 */
#ifndef _ARCH_X86_PIBE_HARDEN_HARDEN_H
#define _ARCH_X86_PIBE_HARDEN_HARDEN_H

#include <linux/types.h>
#include <asm/pibe_interrupt.h>

#include "../switch/switch.h"

struct pt_regs;
struct seq_buf;

/* Labels in thunks.S. */
extern u8 pibe_return_thunk[], pibe_fenced_return[], pibe_thunk_exit[];
extern u8 pibe_private_return[];

/* From the linker script. */
extern u8 __static_call_text_start[], __static_call_text_end[];

/* Which of the three defences are on. */
struct pibe_defences {
	bool retpoline;
	bool return_retpoline;
	bool lvi;
};

/* The return thunks that stock Linux chooses from, by what PIBE must do about them. */
enum pibe_stock_thunk {
	PIBE_STOCK_NONE,
	PIBE_STOCK_PLACED_RET,	/* Retbleed, ITS: one RET at a special address */
	PIBE_STOCK_SAFE_RET,	/* SRSO: a return retpoline of its own */
	PIBE_STOCK_CALL_DEPTH,	/* counts returns, and refills the RSB */
};

/* Where a return enters PIBE's thunk. */
enum pibe_entry {
	PIBE_ENTER_NEVER,
	PIBE_ENTER_FENCE,	/* pibe_fenced_return */
	PIBE_ENTER_RETPOLINE,	/* pibe_return_thunk */
};

/**
 * struct pibe_route - the thunks that a return passes through, and in which order
 * @site: where return sites enter; PIBE_ENTER_NEVER leaves them to stock Linux
 * @private: where call depth tracking's own returns enter
 * @exit_to_stock: PIBE's thunk ends in a jump to the stock one, not in a RET
 * @ignores_rsb: no return is predicted by the RSB entry of its own call
 */
struct pibe_route {
	enum pibe_entry site;
	enum pibe_entry private;
	bool exit_to_stock;
	bool ignores_rsb;
};

/**
 * struct pibe_retpolines - an array of indirect thunks, one for each register
 * @start: the first thunk; NULL if the array holds no retpolines
 * @order: each thunk takes 2^@order bytes
 * @store: the offset in each thunk of the instruction that follows the trap
 */
struct pibe_retpolines {
	u8 *start;
	unsigned int order;
	unsigned int store;
};

/**
 * struct pibe_state - what is in force; written during boot, on one CPU
 * @on: the defences that PIBE holds on, whatever the CPU
 * @turned_off_by: the boot option that turned them off, or NULL
 * @no_switches: pibe=noswitch
 * @no_return_switches: pibe=noreturnswitch
 * @any_module: pibe=anymodule
 * @checks_endbr: the retpolines make IBT's check of their targets
 * @stock_thunk: the return thunk that stock Linux selected, or NULL
 * @route: the thunks that every return passes through
 * @retpolines: the usual indirect thunks, the two arrays of call depth tracking,
 *	and those that check for ENDBR
 * @switches: the switches that were applied
 */
struct pibe_state {
	struct pibe_defences on;
	const char *turned_off_by;
	bool no_switches;
	bool no_return_switches;
	bool any_module;
	bool checks_endbr;
	void *stock_thunk;
	struct pibe_route route;
	struct pibe_retpolines retpolines[4];
	struct pibe_switch_totals switches;
};

extern struct pibe_state pibe_state;

static inline bool pibe_any_defence(struct pibe_defences on)
{
	return on.retpoline || on.return_retpoline || on.lvi;
}

static inline u8 *pibe_entry_address(enum pibe_entry entry)
{
	return entry == PIBE_ENTER_RETPOLINE ? pibe_return_thunk : pibe_fenced_return;
}

struct pibe_route pibe_choose_route(struct pibe_defences on, enum pibe_stock_thunk stock);
void pibe_thunk_early_code(void);
int pibe_inspect_trampoline(int (*inspect)(const u8 *code, int size));
void pibe_describe_modules(struct seq_buf *out);
void pibe_finish_thunk(struct pt_regs *regs);
unsigned long pibe_saved_register(const struct pt_regs *regs, unsigned int reg);

#endif /* _ARCH_X86_PIBE_HARDEN_HARDEN_H */
