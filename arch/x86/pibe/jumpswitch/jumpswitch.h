/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The x86 side of JumpSwitches, which are switches learned at run time. miss.S
 * records the branches that take their thunk, branches.c and targets.c know
 * which branches and targets are real, and stubs.c patches the text.
 * <linux/pibe_jumpswitch.h> is the interface to the learner.
 */
#ifndef _ARCH_X86_PIBE_JUMPSWITCH_H
#define _ARCH_X86_PIBE_JUMPSWITCH_H

/* pibe_indirect_misses has an entry for each register. */
#define PIBE_MISS_ENTRY_SIZE	128
#define PIBE_JUMP_MISS_OFFSET	3

#ifndef __ASSEMBLY__

#include <linux/pibe_jumpswitch.h>

/* Labels in miss.S. */
extern u8 pibe_return_miss[], pibe_indirect_misses[];

struct pibe_code_start {
	s32 address;
	u16 size;
	bool is_c;
};

/* The function that holds @address, or NULL. Needs pibe_jumpswitch_lock. */
const struct pibe_code_start *pibe_function_at(unsigned long address);

#ifdef CONFIG_BPF_JIT
/*
 * Does a BPF program start at @entry? If so, claim it, so that it is not freed
 * until the arms that lead to it are gone.
 */
bool pibe_claim_program(unsigned long entry);
/* Is the program that was claimed there still in use? */
bool pibe_program_lives(unsigned long entry);
#else
static inline bool pibe_claim_program(unsigned long entry) { return false; }
static inline bool pibe_program_lives(unsigned long entry) { return false; }
#endif

static inline u8 *pibe_pointer(s32 address)
{
	return (u8 *)(long)address;
}

static inline u8 *pibe_branch_start(const struct pibe_branch *branch)
{
	return pibe_pointer(branch->end) - branch->size;
}

/* Where @branch goes as the linker left it, or NULL if its kind is not switched on this boot. */
u8 *pibe_thunk_of(const struct pibe_branch *branch);

/* Stubs come from [@start, @end), which is read-only text. */
int pibe_create_stub_pool(u8 *start, u8 *end);
/* Only for the tests, which fill it. */
struct gen_pool *pibe_stub_pool(void);
/* Send @branch, which no CPU can run yet, through the recorder. */
void pibe_start_recording(struct pibe_branch *branch);
/* Retire the stubs of @branch, which no CPU can run any more. */
void pibe_drop_stubs(struct pibe_branch *branch);

/* Call @function, in a worker, once every task has left the stub that it is in now. One at a time. */
void pibe_after_grace_period(void (*function)(void));

#endif /* __ASSEMBLY__ */

#endif /* _ARCH_X86_PIBE_JUMPSWITCH_H */
