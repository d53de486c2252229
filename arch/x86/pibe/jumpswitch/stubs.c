// SPDX-License-Identifier: GPL-2.0
/*
 * Change a switch while other CPUs run it. A stub never changes: its successor
 * is written elsewhere, the branch is pointed at that, and the old one is wiped
 * once no task can be inside it.
 */
#include <kunit/visibility.h>
#include <linux/cpu.h>
#include <linux/genalloc.h>
#include <linux/list.h>
#include <linux/memory.h>
#include <linux/slab.h>
#include <linux/unaligned.h>
#include <linux/workqueue.h>
#include <linux/xarray.h>
#include <asm/text-patching.h>

#include "../switch/plan.h"
#include "../switch/switch.h"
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
/*
 * Both are indexed by the end of the branch. @stubs holds the stubs with arms.
 * @namings holds the small stubs that push a jump's name and go to the
 * recorder. A jump keeps its naming while it has arms, so that removing the
 * arms never needs free room.
 */
static DEFINE_XARRAY(stubs);
static DEFINE_XARRAY(namings);
/* Old stubs that no branch leads to. Those in @expiring are in their grace period. */
static LIST_HEAD(retired);
static LIST_HEAD(expiring);
static struct pibe_arm arms[PIBE_MAX_LEARNED_ARMS];
static u8 code[PIBE_MAX_LEARNED_ARMS * PIBE_MAX_ARM_SIZE + PIBE_STUB_END_SIZE + NAMING_SIZE];

static void start_grace_period(struct work_struct *work);
static DECLARE_WORK(grace_work, start_grace_period);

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

/*
 * Arms may fill half of the pool. The other half is for the ends of the stubs,
 * for gaps, and for old stubs that await their grace period.
 */
size_t pibe_arm_budget(void)
{
	return gen_pool_size(pool) / 2;
}

#if IS_ENABLED(CONFIG_PIBE_KUNIT_TEST)
struct gen_pool *pibe_stub_pool(void)
{
	return pool;
}
EXPORT_SYMBOL_IF_KUNIT(pibe_stub_pool);
#endif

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

/* Make a stub and file it under @branch in @array. Returns its predecessor there, or an error. */
static struct stub *add_stub(struct xarray *array, const struct pibe_branch *branch,
			     const struct pibe_target *targets, unsigned int nr_targets)
{
	struct stub *stub __free(kfree) = kmalloc(sizeof(*stub), GFP_KERNEL);

	if (!stub || xa_reserve(array, branch->end, GFP_KERNEL))
		return ERR_PTR(-ENOMEM);

	/* The size does not depend on the address, so a first pass finds it. */
	stub->size = emit_stub(branch, targets, nr_targets, pibe_return_miss, NAMING_SIZE);
	stub->start = (u8 *)gen_pool_alloc(pool, stub->size);
	if (!stub->start)
		return ERR_PTR(-ENOSPC);

	emit_stub(branch, targets, nr_targets, stub->start, stub->size);
	poke_pool(stub->start, stub->size);
	return xa_store(array, branch->end, no_free_ptr(stub), GFP_KERNEL);
}

static void retire(struct stub *stub)
{
	if (!stub)
		return;
	if (list_empty(&retired) && list_empty(&expiring))
		queue_work(system_unbound_wq, &grace_work);
	list_add(&stub->retired, &retired);
}

/*
 * Returns where @branch should lead now.
 *
 * The recorder must be told which branch has missed. A call tells it by its
 * return address. A return is patched into a call for the same effect; like a
 * switch, that leaves an RSB entry which no return uses. A jump may be
 * conditional, so it needs a naming stub, and stays on its thunk if there was
 * no room for one.
 */
static u8 *destination_for(const struct pibe_branch *branch)
{
	struct stub *stub = xa_load(&stubs, branch->end) ?: xa_load(&namings, branch->end);

	if (branch->pinned)
		return pibe_thunk_of(branch);
	if (stub)
		return stub->start;
	return branch->type == PIBE_BRANCH_JUMP ? pibe_thunk_of(branch) : recorder_of(branch);
}

/* Make in @insn the instruction that leads @branch to @dest. */
static void encode(const struct pibe_branch *branch, const u8 *dest, u8 *insn)
{
	memcpy(insn, pibe_branch_start(branch), branch->size);
	if (branch->type == PIBE_BRANCH_RETURN)
		insn[0] = dest == pibe_return_miss ? CALL_INSN_OPCODE : JMP32_INSN_OPCODE;
	put_unaligned_le32(dest - pibe_pointer(branch->end), insn + branch->size - sizeof(s32));
}

void pibe_start_recording(struct pibe_branch *branch)
{
	u8 insn[POKE_MAX_OPCODE_SIZE + 1];

	if (branch->type == PIBE_BRANCH_JUMP)
		add_stub(&namings, branch, NULL, 0);
	encode(branch, destination_for(branch), insn);
	text_poke_early(pibe_branch_start(branch), insn, branch->size);
}

void pibe_drop_stubs(struct pibe_branch *branch)
{
	retire(xa_erase(&stubs, branch->end));
	retire(xa_erase(&namings, branch->end));
}

void pibe_begin_patching(void)
{
	/* A CPU that is coming up has no handler for the INT3. */
	cpus_read_lock();
	mutex_lock(&text_mutex);
}

/*
 * A debugger has put a breakpoint on @branch, and will later restore the opcode
 * that it saved, though not while we hold text_mutex. So change only the
 * displacement, and point it at the thunk, which is right for that opcode.
 */
static void unswitch_behind_breakpoint(const struct pibe_branch *branch)
{
	s32 displacement = pibe_thunk_of(branch) - pibe_pointer(branch->end);

	text_poke_copy_locked(pibe_pointer(branch->end) - sizeof(displacement), &displacement,
			      sizeof(displacement), true);
}

int pibe_switch_branch(struct pibe_branch *branch, const struct pibe_target *targets,
		       unsigned int nr_targets)
{
	bool has_breakpoint = *pibe_branch_start(branch) == INT3_INSN_OPCODE;
	u8 insn[POKE_MAX_OPCODE_SIZE + 1];
	struct stub *old;

	if (nr_targets && has_breakpoint)
		return -EBUSY;

	old = nr_targets ? add_stub(&stubs, branch, targets, nr_targets) :
			   xa_erase(&stubs, branch->end);
	if (IS_ERR(old))
		return PTR_ERR(old);

	if (!has_breakpoint) {
		encode(branch, destination_for(branch), insn);
		text_poke_queue(pibe_branch_start(branch), insn, branch->size, NULL);
	} else if (old) {
		unswitch_behind_breakpoint(branch);
	}
	/* Its grace period needs the lock, so it starts only after pibe_end_patching(). */
	retire(old);
	return 0;
}

void pibe_end_patching(void)
{
	text_poke_finish();
	mutex_unlock(&text_mutex);
	cpus_read_unlock();
}

static void free_expired(void)
{
	struct stub *stub, *next;

	guard(mutex)(&pibe_jumpswitch_lock);
	guard(mutex)(&text_mutex);
	memset(code, INT3_INSN_OPCODE, sizeof(code));
	list_for_each_entry_safe(stub, next, &expiring, retired) {
		poke_pool(stub->start, stub->size);
		gen_pool_free(pool, (unsigned long)stub->start, stub->size);
		kfree(stub);
		cond_resched();
	}
	INIT_LIST_HEAD(&expiring);
	if (!list_empty(&retired))
		queue_work(system_unbound_wq, &grace_work);
}

static void start_grace_period(struct work_struct *work)
{
	scoped_guard(mutex, &pibe_jumpswitch_lock)
		list_splice_init(&retired, &expiring);
	pibe_after_grace_period(free_expired);
}
