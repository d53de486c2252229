// SPDX-License-Identifier: GPL-2.0
/*
 * Change a switch while other CPUs run it. A stub never changes: its successor
 * is written elsewhere, the branch is pointed at that, and the old one is wiped
 * once no task can be inside it.
 */
#include <linux/cpu.h>
#include <linux/genalloc.h>
#include <linux/list.h>
#include <linux/memory.h>
#include <linux/rcupdate.h>
#include <linux/slab.h>
#include <linux/unaligned.h>
#include <linux/workqueue.h>
#include <linux/xarray.h>
#include <asm/text-patching.h>

#include "../plan.h"
#include "../switch.h"
#include "jumpswitch.h"

#define POOL_GRAIN_ORDER	4
#define PUSH_IMM32_OPCODE	0x68
/* push $end; jmp recorder */
#define NAMING_SIZE		(5 + PIBE_JUMP_SIZE)

struct stub {
	u8 *start;
	size_t size;
	struct list_head retired;
};

/* All under pibe_jumpswitch_lock. */
static struct gen_pool *pool;
/* By the end of their branch. */
static DEFINE_XARRAY(stubs);
static LIST_HEAD(retired);
static struct pibe_arm arms[PIBE_MAX_LEARNED_ARMS];
static u8 code[PIBE_MAX_LEARNED_ARMS * PIBE_MAX_ARM_SIZE + PIBE_STUB_END_SIZE + NAMING_SIZE];

static void free_retired(struct work_struct *work);
static DECLARE_WORK(free_work, free_retired);

int __init pibe_create_stub_pool(u8 *start, u8 *end)
{
	start = PTR_ALIGN(start, 1 << POOL_GRAIN_ORDER);
	end = PTR_ALIGN_DOWN(end, 1 << POOL_GRAIN_ORDER);
	pool = gen_pool_create(POOL_GRAIN_ORDER, NUMA_NO_NODE);
	return pool ? gen_pool_add(pool, (unsigned long)start, end - start, NUMA_NO_NODE) : -ENOMEM;
}

size_t pibe_arm_bytes(const struct pibe_branch *branch)
{
	if (branch->type != PIBE_BRANCH_RETURN)
		return PIBE_CALL_ARM_SIZE + PIBE_TREE_SIZE;
	return branch->all_registers ? PIBE_MAX_ARM_SIZE : PIBE_RETURN_ARM_SIZE + PIBE_TREE_SIZE;
}

/* The other half is for the stubs' ends, for gaps, and for stubs that await their grace period. */
size_t pibe_arm_budget(void)
{
	return gen_pool_size(pool) / 2;
}

static u8 *recorder_of(const struct pibe_branch *branch)
{
	u8 *entry = pibe_indirect_misses + branch->reg * PIBE_MISS_ENTRY_SIZE;

	if (branch->type == PIBE_BRANCH_RETURN)
		return pibe_return_miss;
	return branch->type == PIBE_BRANCH_JUMP ? entry + PIBE_JUMP_MISS_OFFSET : entry;
}

/* Write a stub into code[], and return its size. It is entered at its first byte. */
static size_t emit_stub(const struct pibe_branch *branch, const struct pibe_target *targets,
			unsigned int nr_targets, u8 *address, size_t size)
{
	bool needs_naming = branch->type != PIBE_BRANCH_CALL;
	struct pibe_switch sw = {
		.reg = branch->type == PIBE_BRANCH_RETURN ? PIBE_RETURN : branch->reg,
		.thunk = (unsigned long)(needs_naming ? address + size - NAMING_SIZE :
							recorder_of(branch)),
		.poison = (unsigned long)&pibe_poison,
		.arms = arms,
		.nr_arms = nr_targets,
	};
	u64 heaviest = 1;

	for (unsigned int i = 0; i < nr_targets; i++)
		heaviest = max_t(u64, heaviest, targets[i].weight);
	for (unsigned int i = 0; i < nr_targets; i++) {
		arms[i] = (struct pibe_arm){
			.target = targets[i].address,
			.weight = 1 + (U16_MAX - 1ULL) * targets[i].weight / heaviest,
			.all_registers = branch->all_registers,
		};
	}

	size = nr_targets ? pibe_emit_switch(code, (unsigned long)address, &sw) : 0;
	if (!needs_naming)
		return size;

	code[size] = PUSH_IMM32_OPCODE;
	put_unaligned_le32(branch->end, &code[size + 1]);
	size += NAMING_SIZE;
	pibe_write_jump(code + size - PIBE_JUMP_SIZE, address + size - PIBE_JUMP_SIZE,
			recorder_of(branch));
	return size;
}

static void poke_pool(u8 *address, size_t size)
{
	if (system_state == SYSTEM_BOOTING)
		text_poke_early(address, code, size);
	else
		text_poke_copy_locked(address, code, size, true);
}

static struct stub *create_stub(const struct pibe_branch *branch,
				const struct pibe_target *targets, unsigned int nr_targets)
{
	struct stub *stub __free(kfree) = kmalloc(sizeof(*stub), GFP_KERNEL);

	if (!stub)
		return NULL;

	/* The size does not depend on the address, so a first pass finds it. */
	stub->size = emit_stub(branch, targets, nr_targets, pibe_return_miss, NAMING_SIZE);
	stub->start = (u8 *)gen_pool_alloc(pool, stub->size);
	if (!stub->start)
		return NULL;

	emit_stub(branch, targets, nr_targets, stub->start, stub->size);
	poke_pool(stub->start, stub->size);
	return no_free_ptr(stub);
}

/*
 * Give @branch a new stub if it needs one, and make in @insn the instruction
 * that leads there. A return with no arms names itself by calling the recorder:
 * like a switch, that leaves an entry in the RSB which no return uses. A jump
 * may be conditional, so it always has a stub to name it.
 */
static int prepare(struct pibe_branch *branch, const struct pibe_target *targets,
		   unsigned int nr_targets, u8 *insn)
{
	unsigned long index = branch->end;
	struct stub *stub = NULL, *old;
	u8 *dest;

	if (!branch->pinned && (nr_targets || branch->type == PIBE_BRANCH_JUMP)) {
		if (xa_reserve(&stubs, index, GFP_KERNEL))
			return -ENOMEM;
		stub = create_stub(branch, targets, nr_targets);
		if (!stub)
			return -ENOSPC;
	}

	old = xa_store(&stubs, index, stub, GFP_KERNEL);
	if (old)
		list_add(&old->retired, &retired);

	dest = stub ? stub->start : branch->pinned ? pibe_thunk_of(branch) : recorder_of(branch);
	memcpy(insn, pibe_branch_start(branch), branch->size);
	if (branch->type == PIBE_BRANCH_RETURN)
		insn[0] = dest == pibe_return_miss ? CALL_INSN_OPCODE : JMP32_INSN_OPCODE;
	put_unaligned_le32(dest - pibe_pointer(branch->end), insn + branch->size - sizeof(s32));
	return 0;
}

void pibe_start_recording(struct pibe_branch *branch)
{
	u8 insn[POKE_MAX_OPCODE_SIZE + 1];

	/* Without a stub it stays on its thunk. */
	if (!prepare(branch, NULL, 0, insn))
		text_poke_early(pibe_branch_start(branch), insn, branch->size);
}

void pibe_drop_stub(struct pibe_branch *branch)
{
	struct stub *stub = xa_erase(&stubs, branch->end);

	if (stub)
		list_add(&stub->retired, &retired);
}

void pibe_begin_patching(void)
{
	/* A CPU that is coming up has no handler for the INT3. */
	cpus_read_lock();
	mutex_lock(&text_mutex);
}

int pibe_switch_branch(struct pibe_branch *branch, const struct pibe_target *targets,
		       unsigned int nr_targets)
{
	u8 insn[POKE_MAX_OPCODE_SIZE + 1];
	int err;

	/* A debugger's breakpoint: it will put back the byte that it saved. */
	if (*pibe_branch_start(branch) == INT3_INSN_OPCODE)
		return -EBUSY;

	err = prepare(branch, targets, nr_targets, insn);
	if (!err)
		text_poke_queue(pibe_branch_start(branch), insn, branch->size, NULL);
	return err;
}

void pibe_end_patching(void)
{
	text_poke_finish();
	mutex_unlock(&text_mutex);
	cpus_read_unlock();
	if (!list_empty(&retired))
		queue_work(system_unbound_wq, &free_work);
}

static void do_nothing(struct work_struct *work)
{
}

static void free_retired(struct work_struct *work)
{
	struct stub *stub, *next;
	LIST_HEAD(batch);

	scoped_guard(mutex, &pibe_jumpswitch_lock)
		list_splice_init(&retired, &batch);

	/* A stub makes no call. Wait for CPUs that RCU does not watch, then for preempted tasks. */
	if (schedule_on_each_cpu(do_nothing)) {
		guard(mutex)(&pibe_jumpswitch_lock);
		list_splice(&batch, &retired);
		return;
	}
	synchronize_rcu_tasks();

	guard(mutex)(&pibe_jumpswitch_lock);
	guard(mutex)(&text_mutex);
	memset(code, INT3_INSN_OPCODE, sizeof(code));
	list_for_each_entry_safe(stub, next, &batch, retired) {
		poke_pool(stub->start, stub->size);
		gen_pool_free(pool, (unsigned long)stub->start, stub->size);
		kfree(stub);
		cond_resched();
	}
}
