// SPDX-License-Identifier: GPL-2.0
/*
 * Test that the learner rejects recorded misses that are not real branches and
 * targets, and that recording a miss changes no register or flag.
 */

#include <kunit/test.h>
#include <linux/delay.h>
#include <linux/filter.h>
#include <linux/genalloc.h>
#include <linux/module.h>
#include <linux/sizes.h>
#include <linux/string.h>
#include <linux/unaligned.h>
#include <linux/xarray.h>
#include <asm/processor-flags.h>

#include "../../../../kernel/pibe/jumpswitch/arms.h"
#include "../../../../kernel/pibe/jumpswitch/learner.h"
#include "jumpswitch.h"

#define ARITHMETIC_FLAGS (X86_EFLAGS_CF | X86_EFLAGS_PF | X86_EFLAGS_AF | X86_EFLAGS_ZF | \
			  X86_EFLAGS_SF | X86_EFLAGS_OF)

static noinline unsigned long own_return_address(void)
{
	asm volatile("");
	return _RET_IP_;
}

static noinline unsigned long call_through(unsigned long (*function)(void))
{
	OPTIMIZER_HIDE_VAR(function);
	return function() + 1;
}

static struct pibe_branch *branch_in(struct kunit *test, void *function, enum pibe_branch_type type)
{
	struct pibe_branch *branch = pibe_branch_from((unsigned long)function);

	while (branch && branch->type != type)
		branch = pibe_branch_from(branch->end + 1L);
	KUNIT_ASSERT_NOT_NULL(test, branch);
	KUNIT_ASSERT_EQ(test, pibe_function_start(branch->home), (unsigned long)function);
	return branch;
}

/* Does a hot miss of this kind give the branch at @end an arm? */
static bool is_learned(s32 end, unsigned long target)
{
	struct pibe_learned *learned;

	pibe_propose_arm((u64)(u32)end << 32 | (u32)target, U16_MAX);
	pibe_install_arms();
	learned = pibe_learned_from(end);
	for (unsigned int i = 0; learned && learned->branch->end == end && i < learned->nr_arms; i++) {
		if (learned->arms[i].target.address == (s32)target)
			return learned->arms[i].installed;
	}
	return false;
}

static void a_return_learns_only_the_end_of_a_call(struct kunit *test)
{
	s32 end = branch_in(test, own_return_address, PIBE_BRANCH_RETURN)->end;
	s32 other_return = branch_in(test, call_through, PIBE_BRANCH_RETURN)->end;
	unsigned long after_call = own_return_address();

	KUNIT_EXPECT_FALSE(test, is_learned(end, after_call - 1));
	KUNIT_EXPECT_FALSE(test, is_learned(end, (unsigned long)call_through));
	KUNIT_EXPECT_FALSE(test, is_learned(end, other_return));
	KUNIT_EXPECT_FALSE(test, is_learned(end, (unsigned long)&pibe_jumpswitch_lock));
	KUNIT_EXPECT_FALSE(test, is_learned(end, 0));
	KUNIT_EXPECT_FALSE(test, is_learned(end - 1, after_call));
	KUNIT_EXPECT_TRUE(test, is_learned(end, after_call));

	/* Another caller misses the new switch, and still comes back. */
	KUNIT_EXPECT_NE(test, own_return_address(), after_call);
}

static void a_call_learns_only_the_start_of_a_c_function(struct kunit *test)
{
	s32 end = branch_in(test, call_through, PIBE_BRANCH_CALL)->end;
	unsigned long function = (unsigned long)own_return_address;

	KUNIT_EXPECT_FALSE(test, is_learned(end, function + 1));
	KUNIT_EXPECT_FALSE(test, is_learned(end, own_return_address()));
	KUNIT_EXPECT_FALSE(test, is_learned(end, (unsigned long)copy_page));
	KUNIT_EXPECT_FALSE(test, is_learned(end, (unsigned long)&pibe_jumpswitch_lock));
	KUNIT_EXPECT_TRUE(test, is_learned(end, function));
	KUNIT_EXPECT_EQ(test, call_through(own_return_address), (long)end + 1);
}

static noinline __no_caller_saved_registers void keep_all_registers(void)
{
	asm volatile("");
}

/* Its asm() stands for a caller that keeps a value in %r11, as it may around such a call. */
static noinline unsigned long call_with_r11(unsigned long *return_address)
{
	unsigned long r11;

	asm volatile("mov $11, %%r11; call %P[function]; 1: mov %%r11, %[r11]; lea 1b(%%rip), %[after]"
		     : [r11] "=r" (r11), [after] "=r" (*return_address), ASM_CALL_CONSTRAINT
		     : [function] "i" (keep_all_registers) : "r11", "cc");
	return r11;
}

static void a_function_keeps_its_own_convention(struct kunit *test)
{
	struct pibe_branch *its_return = branch_in(test, keep_all_registers, PIBE_BRANCH_RETURN);
	s32 call = branch_in(test, call_through, PIBE_BRANCH_CALL)->end;
	unsigned long after_call;

	call_with_r11(&after_call);
	KUNIT_EXPECT_TRUE(test, is_learned(its_return->end, after_call));
	KUNIT_EXPECT_EQ(test, call_with_r11(&after_call), 11);
	/* A call switch would change %r11 on the way in. */
	KUNIT_EXPECT_FALSE(test, is_learned(call, (unsigned long)keep_all_registers));
}

/* Like KVM's emulated instructions, it takes the flags as they are. */
void pibe_test_keep_flags(void);
asm(".pushsection .text\n"
	".type pibe_test_keep_flags, @function\n"
	"pibe_test_keep_flags:\n"
	ASM_ENDBR
	ASM_RET
	".size pibe_test_keep_flags, . - pibe_test_keep_flags\n"
	".popsection\n");

static noinline bool survives_a_call(unsigned long flags)
{
	unsigned long ax = 1, cx = 2, dx = 3, after = native_save_fl() & ~ARITHMETIC_FLAGS;

	after |= flags;
	asm volatile("push %[flags]; popf;" CALL_NOSPEC "pushf; pop %[flags]"
		     : "+a" (ax), "+c" (cx), "+d" (dx), [flags] "+r" (after), ASM_CALL_CONSTRAINT
		     : THUNK_TARGET(pibe_test_keep_flags) : "cc");
	return ax == 1 && cx == 2 && dx == 3 && (after & ARITHMETIC_FLAGS) == flags;
}

static void the_recorder_keeps_registers_and_flags(struct kunit *test)
{
	struct pibe_branch *call = branch_in(test, survives_a_call, PIBE_BRANCH_CALL);
	u32 before;

	KUNIT_EXPECT_FALSE(test, is_learned(call->end, (unsigned long)pibe_test_keep_flags));

	migrate_disable();
	before = this_cpu_read(pibe_miss_total);
	KUNIT_EXPECT_TRUE(test, survives_a_call(0));
	KUNIT_EXPECT_TRUE(test, survives_a_call(ARITHMETIC_FLAGS));
	KUNIT_EXPECT_NE(test, this_cpu_read(pibe_miss_total), before);
	migrate_enable();
}

/* Each case has a thread of its own, which must also be the one to unlock. */
#define LOCKED_CASE(name)						\
static void locked_##name(struct kunit *test)				\
{									\
	if (pibe_jumpswitch_off_because())				\
		kunit_skip(test, "%s", pibe_jumpswitch_off_because());	\
	guard(mutex)(&pibe_jumpswitch_lock);				\
	name(test);							\
}

LOCKED_CASE(a_return_learns_only_the_end_of_a_call)
LOCKED_CASE(a_call_learns_only_the_start_of_a_c_function)
LOCKED_CASE(a_function_keeps_its_own_convention)
LOCKED_CASE(the_recorder_keeps_registers_and_flags)

#ifdef CONFIG_BPF_JIT
#define NR_FILTERS	64

/* Its call is a tail call, and so a jump. */
static noinline unsigned long jump_through(unsigned long (*function)(void))
{
	OPTIMIZER_HIDE_VAR(function);
	return function();
}

static struct bpf_prog *learn_filter(struct kunit *test, const struct pibe_branch *branch)
{
	struct sock_filter accept = BPF_STMT(BPF_RET | BPF_K, 1);
	struct sock_fprog_kern source = { 1, &accept };
	struct bpf_prog *filter;

	KUNIT_ASSERT_EQ(test, bpf_prog_create(&filter, &source), 0);
	if (!filter->jited) {
		bpf_prog_destroy(filter);
		kunit_skip(test, "needs net.core.bpf_jit_enable");
	}
	guard(mutex)(&pibe_jumpswitch_lock);
	KUNIT_EXPECT_TRUE(test, is_learned(branch->end, (unsigned long)filter->bpf_func));
	return filter;
}

/* The text is the judge: a stub with arms starts with a compare, and so with a REX prefix. */
static bool has_arms(const struct pibe_branch *branch)
{
	const u8 *end = pibe_pointer(branch->end);

	guard(mutex)(&pibe_jumpswitch_lock);
	return (end[get_unaligned((const s32 *)end - 1)] & 0xf8) == 0x48;
}

static bool loses_its_arms(const struct pibe_branch *branch)
{
	for (int tries = 0; tries < 200 && has_arms(branch); tries++)
		msleep(100);
	return !has_arms(branch);
}

static u64 count_patches(void)
{
	guard(mutex)(&pibe_jumpswitch_lock);
	return pibe_learned_totals().patches;
}

static void thaw(void *unused)
{
	pibe_learner_freeze(false);
}

/* Freeze the learner, so that nothing else is patched, and return a jump that has no arms. */
static const struct pibe_branch *quiet_jump(struct kunit *test)
{
	if (pibe_learner_freeze(true))
		kunit_skip(test, "%s", pibe_jumpswitch_off_because());
	KUNIT_ASSERT_EQ(test, kunit_add_action_or_reset(test, thaw, NULL), 0);

	guard(mutex)(&pibe_jumpswitch_lock);
	return branch_in(test, jump_through, PIBE_BRANCH_JUMP);
}

static void freeing_filters_patches_once_an_epoch(struct kunit *test)
{
	const struct pibe_branch *jump = quiet_jump(test);
	struct bpf_prog *filters[NR_FILTERS];
	unsigned long start;
	u64 before;

	for (int i = 0; i < NR_FILTERS; i++)
		filters[i] = learn_filter(test, jump);
	KUNIT_EXPECT_TRUE(test, has_arms(jump));

	before = count_patches();
	start = jiffies;
	for (int i = 0; i < NR_FILTERS; i++) {
		bpf_prog_destroy(filters[i]);
		msleep(20);
	}
	KUNIT_EXPECT_TRUE(test, loses_its_arms(jump));
	/* By default an epoch is a second, and one may be about to end. */
	KUNIT_EXPECT_LE(test, count_patches() - before, 1 + (jiffies - start) / HZ);
}

/* Take all that is free in the pool. Each piece is filed under its address, with its size. */
static void fill_pool(struct xarray *pieces)
{
	guard(mutex)(&pibe_jumpswitch_lock);
	for (size_t size = SZ_1M; size >= 16; size /= 2) {
		for (unsigned long piece; (piece = gen_pool_alloc(pibe_stub_pool(), size));)
			xa_store(pieces, piece, xa_mk_value(size), GFP_KERNEL);
	}
}

static void arms_go_when_the_pool_is_full(struct kunit *test)
{
	const struct pibe_branch *jump = quiet_jump(test);
	struct bpf_prog *going = learn_filter(test, jump), *staying = learn_filter(test, jump);
	static DEFINE_XARRAY(pieces);
	unsigned long piece;
	void *size;

	/* Stubs that were retired come back after their grace period. */
	for (int round = 0; round < 20; round++) {
		msleep(100);
		fill_pool(&pieces);
	}
	bpf_prog_destroy(going);
	KUNIT_EXPECT_TRUE(test, loses_its_arms(jump));
	KUNIT_EXPECT_NE(test, jump_through(own_return_address), 0);

	xa_for_each(&pieces, piece, size)
		gen_pool_free(pibe_stub_pool(), piece, xa_to_value(size));
	xa_destroy(&pieces);
	bpf_prog_destroy(staying);
}
#endif

static struct kunit_case pibe_jumpswitch_cases[] = {
	KUNIT_CASE(locked_a_return_learns_only_the_end_of_a_call),
	KUNIT_CASE(locked_a_call_learns_only_the_start_of_a_c_function),
	KUNIT_CASE(locked_a_function_keeps_its_own_convention),
	KUNIT_CASE(locked_the_recorder_keeps_registers_and_flags),
#ifdef CONFIG_BPF_JIT
	KUNIT_CASE_SLOW(freeing_filters_patches_once_an_epoch),
	KUNIT_CASE_SLOW(arms_go_when_the_pool_is_full),
#endif
	{}
};

static struct kunit_suite pibe_jumpswitch_suite = {
	.name = "pibe_jumpswitch",
	.test_cases = pibe_jumpswitch_cases,
};
kunit_test_suite(pibe_jumpswitch_suite);

MODULE_DESCRIPTION("KUnit tests for PIBE's JumpSwitches");
MODULE_IMPORT_NS(EXPORTED_FOR_KUNIT_TESTING);
MODULE_LICENSE("GPL");
