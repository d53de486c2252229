/* SPDX-License-Identifier: GPL-2.0 */
/*
 * JumpSwitches are switches that are learned while the kernel runs. This is the
 * interface between the learner in kernel/pibe/jumpswitch/, which decides what
 * to switch, and the architecture, which knows the branches and patches them.
 *
 * A miss is a branch whose target had no arm, and that therefore took its
 * thunk. The architecture's recorder counts misses, and the learner reads them
 * once in each epoch.
 *
 * All text lies within 2 GiB of address 0, so an s32 holds any address in it.
 */
#ifndef _LINUX_PIBE_JUMPSWITCH_H
#define _LINUX_PIBE_JUMPSWITCH_H

/* The recorder's assembly knows the size of a table and the layout of a miss. */
#define PIBE_NR_MISSES		4096
#define PIBE_MISS_COUNT		8

#define PIBE_MAX_LEARNED_ARMS	256

#ifndef __ASSEMBLY__

#include <linux/mutex.h>
#include <linux/percpu.h>
#include <linux/types.h>

/**
 * struct pibe_miss - a branch that took its thunk; one slot of a CPU's hash table
 * @key: the end of its site in the upper half, and its target in the lower
 * @count: misses in this slot, whatever their key
 *
 * The recorder takes no lock, so nothing here may be trusted.
 */
struct pibe_miss {
	u64 key;
	u32 count;
} __aligned(16);

/* While this is 0, the recorder touches no per-CPU data. */
extern u32 pibe_recording;
DECLARE_PER_CPU(struct pibe_miss *, pibe_misses);
/* All of this CPU's misses; it wraps around. */
DECLARE_PER_CPU(u32, pibe_miss_total);

enum pibe_branch_type {
	PIBE_BRANCH_RETURN,
	PIBE_BRANCH_CALL,
	PIBE_BRANCH_JUMP,
};

/**
 * struct pibe_branch - a return or indirect branch that may be switched at run time
 * @end: the address after the instruction that is patched, which names it
 * @home: where it is in its function. Behind a switch from the profile, the
 *	instruction that is patched is the one that takes that switch's misses.
 * @type: an &enum pibe_branch_type
 * @size: of the instruction
 * @reg: the register that holds the target of a call or jump
 * @all_registers: a return whose callers may keep any register live
 * @pinned: it stays on its thunk for good, since a kprobe may hold a copy of it
 */
struct pibe_branch {
	s32 end;
	s32 home;
	u8 type;
	u8 size;
	u8 reg;
	bool all_registers : 1;
	bool pinned : 1;
};

struct pibe_target {
	s32 address;
	u32 weight;
};

/* Protects the branches, their stubs and what has been learned. Take it before text_mutex. */
extern struct mutex pibe_jumpswitch_lock;

/* All that follows needs that lock. The architecture provides these functions. */

/* Returns the reason why nothing is learned on this boot, or NULL if learning works. */
const char *pibe_jumpswitch_off_because(void);

/* The first branch that ends at or after @address, or NULL. */
struct pibe_branch *pibe_branch_from(unsigned long address);
/* Is @target the start of a C function or BPF program or, for a return, the end of a call? */
bool pibe_may_target(const struct pibe_branch *branch, unsigned long target);
/* Is the code of a target that pibe_may_target() accepted still there, and not about to go? */
bool pibe_target_lives(const struct pibe_branch *branch, unsigned long target);
/* The start of the function that holds @address, or 0. */
unsigned long pibe_function_start(unsigned long address);
/* Where the call before @return_address goes, or 0 if it is indirect. */
unsigned long pibe_callee_before(unsigned long return_address);

size_t pibe_arm_bytes(const struct pibe_branch *branch);
/* How many bytes the arms of all learned switches may take together. */
size_t pibe_arm_budget(void);

/* Between these two, switch branches in the order of their addresses. */
void pibe_begin_patching(void);
void pibe_end_patching(void);
/*
 * Give @branch a switch with these targets. On failure the branch stays as it
 * was. With no targets its switch is removed, and that cannot fail.
 */
int pibe_switch_branch(struct pibe_branch *branch, const struct pibe_target *targets,
		       unsigned int nr_targets);

#ifdef CONFIG_BPF_JIT
/*
 * A BPF program is freed only after the arms that lead to it are gone.
 * pibe_condemn_programs() makes a batch of the programs that wait, and returns
 * false if there are none. pibe_free_programs() frees that batch once its arms
 * are removed, and must be called without the lock.
 */
bool pibe_condemn_programs(void);
void pibe_free_programs(void);
#else
static inline bool pibe_condemn_programs(void) { return false; }
static inline void pibe_free_programs(void) { }
#endif

/* The learner provides these functions. */

/* Drop what was learned about @branch, and leave its text alone. */
void pibe_forget(const struct pibe_branch *branch);
/* Mark for removal every arm whose target no longer lives. */
void pibe_drop_dead_arms(void);
/* Bring the stubs up to date, as far as the budget allows. Returns true if any was patched. */
bool pibe_install_arms(void);
/* Have an epoch end soon, even if the learner is frozen. This needs no lock. */
void pibe_await_epoch(void);

#endif /* __ASSEMBLY__ */

#endif /* _LINUX_PIBE_JUMPSWITCH_H */
