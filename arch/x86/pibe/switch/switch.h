/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A switch compares a branch's target with a few likely ones, and jumps
 * directly to the one that matches. Any other target goes on to the thunk.
 *
 * The code of a switch is its stub, and the compare and jump for one target is
 * an arm. Each arm has a guard, which overwrites registers with a poison value
 * if the CPU mispredicts the compare. Documentation/pibe/defences.rst shows the
 * code.
 */
#ifndef _ARCH_X86_PIBE_SWITCH_SWITCH_H
#define _ARCH_X86_PIBE_SWITCH_SWITCH_H

#include <linux/types.h>

/*
 * The value that a guard puts into registers. It is the middle of the last 2
 * MiB of the address space, which x86-64 never maps. A non-canonical value
 * would not do, because some CPUs speculate on its low 48 bits.
 */
#define PIBE_POISON		(-0x100000L)

/* lea 8(%rsp), %rsp, as a little-endian number. */
#define PIBE_DROP_RETURN	0x0824648d48
#define PIBE_DROP_RETURN_SIZE	5

/* A JMP, and the INT3 that stops a CPU which speculates straight past it. */
#define PIBE_JUMP_SIZE		6

#define PIBE_NR_REGISTERS	16
/* Used in place of a register number when the target is the return address. */
#define PIBE_RETURN		(-1)

struct pibe_arm {
	unsigned long target;
	unsigned int weight;
	bool all_registers;
};

/**
 * struct pibe_switch - what to emit
 * @reg: the register that holds the target, or %PIBE_RETURN
 * @thunk: where any other target goes
 * @poison: the address of a read-only %PIBE_POISON
 * @arms: distinct targets that fit a sign-extended 32 bits; the emitter reorders them
 * @nr_arms: at most %PIBE_MAX_ARMS
 */
struct pibe_switch {
	int reg;
	unsigned long thunk;
	unsigned long poison;
	struct pibe_arm *arms;
	unsigned int nr_arms;
};

/* How many sites were switched at boot, and whether JumpSwitches may add more. */
struct pibe_switch_totals {
	unsigned int returns;
	unsigned int calls;
	bool learns_returns;
	bool learns_calls;
};

struct pibe_plan_entry;

extern const long pibe_poison;

/* Write into @code a jump to @dest that will run at @address. */
static inline void pibe_write_jump(u8 *code, const void *address, const void *dest)
{
	s32 displacement = (const u8 *)dest - ((const u8 *)address + PIBE_JUMP_SIZE - 1);

	code[0] = 0xe9;
	__builtin_memcpy(code + 1, &displacement, sizeof(displacement));
	code[PIBE_JUMP_SIZE - 1] = 0xcc;
}

u8 *pibe_plan_address(const struct pibe_plan_entry *entry);
u8 *pibe_site_end(const struct pibe_plan_entry *site);

size_t pibe_emit_switch(u8 *code, unsigned long address, struct pibe_switch *sw);
struct pibe_switch_totals pibe_apply_switches(void *return_thunk, void *indirect_thunks);

#ifdef CONFIG_PIBE_JUMPSWITCH
/* pibe_apply_switches() calls these to set up JumpSwitches; see jumpswitch/branches.c. */
void pibe_find_learnable(void *returns, void *indirect);
size_t pibe_learn_behind(const void *site, u8 *room);
bool pibe_start_learning(u8 *room);
#else
static inline void pibe_find_learnable(void *returns, void *indirect) { }
static inline size_t pibe_learn_behind(const void *site, u8 *room) { return 0; }
static inline bool pibe_start_learning(u8 *room) { return false; }
#endif

#endif /* _ARCH_X86_PIBE_SWITCH_SWITCH_H */
