// SPDX-License-Identifier: GPL-2.0
/*
 * Makes calls in known numbers. Writing N to a file in
 * /sys/kernel/debug/pibe_selftest/ runs the function of that name with N.
 */

#include <linux/atomic.h>
#include <linux/debugfs.h>
#include <linux/hrtimer.h>
#include <linux/module.h>
#include <linux/sched.h>
#include <linux/smp.h>
#include <linux/static_call.h>
#include <asm/apic.h>
#include <asm/ibt.h>
#include <asm/nmi.h>

#include "pibe_selftest.h"

#ifndef CC_OPTION_WORKS
#error "cc-option refuses every option with the flags of this kernel"
#endif

#define TICK_NS		(200 * NSEC_PER_USEC)

typedef void (*target_fn)(void);

static struct dentry *dir;
/* The module's own tally of call_pair(), to hold the profile against. */
static atomic_t pairs;

/* The barrier keeps the compiler from dropping the call. */
#define DEFINE_TARGET(name, ...)			\
	static noinline void __VA_ARGS__ name(void)	\
	{						\
		barrier();				\
	}

DEFINE_TARGET(direct_target)
DEFINE_TARGET(indirect_target)
DEFINE_TARGET(first_static_target)
DEFINE_TARGET(second_static_target)
DEFINE_TARGET(init_target, __init)
DEFINE_TARGET(exit_target, __exit)

static noinline void call_pair(void)
{
	target_fn target = indirect_target;

	OPTIMIZER_HIDE_VAR(target);
	direct_target();
	target();
	atomic_inc(&pairs);
}

static int run_pairs(void *unused, u64 n)
{
	while (n--) {
		call_pair();
		cond_resched();
	}
	return 0;
}

#define WIDE(n) DEFINE_TARGET(wide_##n)
#include "wide.h"
#undef WIDE

static const target_fn wide_targets[] = {
#define WIDE(n) wide_##n,
#include "wide.h"
#undef WIDE
};

static_assert(ARRAY_SIZE(wide_targets) == WIDE_TARGETS);

static noinline void call_wide(target_fn target, u64 n)
{
	OPTIMIZER_HIDE_VAR(target);
	while (n--)
		target();
}

/* Call wide_K() K * @n times, all from one site. */
static int run_wide(void *unused, u64 n)
{
	for (int i = 0; i < WIDE_TARGETS; i++) {
		call_wide(wide_targets[i], (WIDE_FIRST + i) * n);
		cond_resched();
	}
	return 0;
}

static noinline int mistyped_target(int value)
{
	return value;
}

/* From the same site, make @n calls that kCFI must stop. */
static int run_mistyped(void *unused, u64 n)
{
	call_wide((void *)mistyped_target, n);
	return 0;
}

/* And @n that IBT must stop, since they land just past an ENDBR. */
static int run_past_endbr(void *unused, u64 n)
{
	void *target = indirect_target;

	OPTIMIZER_HIDE_VAR(target);
	call_wide(target + ENDBR_INSN_SIZE, n);
	return 0;
}

DEFINE_STATIC_CALL_NULL(pibe_selftest_call, direct_target);

static noinline void call_static(target_fn target, u64 n)
{
	static_call_update(pibe_selftest_call, target);
	while (n--)
		static_call_cond(pibe_selftest_call)();
}

static int run_static(void *unused, u64 n)
{
	call_static(first_static_target, n);
	call_static(second_static_target, 2 * n);
	call_static(NULL, 4 * n);
	return 0;
}

/* Interrupts still to come. */
static atomic_t pending;

static enum hrtimer_restart on_tick(struct hrtimer *timer)
{
	WARN_ON_ONCE(!in_hardirq());
	call_pair();
	hrtimer_forward_now(timer, TICK_NS);
	return atomic_dec_and_test(&pending) ? HRTIMER_NORESTART : HRTIMER_RESTART;
}

/* Run call_pair() in @n hard interrupts, and in the code that they interrupt. */
static int run_irqs(void *unused, u64 n)
{
	struct hrtimer timer;

	if (!n || n > INT_MAX)
		return -EINVAL;

	atomic_set(&pending, n);
	hrtimer_init_on_stack(&timer, CLOCK_MONOTONIC, HRTIMER_MODE_REL_PINNED_HARD);
	timer.function = on_tick;
	hrtimer_start(&timer, TICK_NS, HRTIMER_MODE_REL_PINNED_HARD);
	while (atomic_read(&pending))
		run_pairs(NULL, 1);
	hrtimer_cancel(&timer);
	destroy_hrtimer_on_stack(&timer);
	return 0;
}

static int on_nmi(unsigned int type, struct pt_regs *regs)
{
	if (!atomic_add_unless(&pending, -1, 0))
		return NMI_DONE;
	call_pair();
	return NMI_HANDLED;
}

/* Likewise in @n NMIs. */
static int run_nmis(void *unused, u64 n)
{
	int err = register_nmi_handler(NMI_LOCAL, on_nmi, 0, KBUILD_MODNAME);

	if (err)
		return err;

	while (n--) {
		int cpu = get_cpu();

		atomic_set(&pending, 1);
		__apic_send_IPI_mask(cpumask_of(cpu), NMI_VECTOR);
		while (atomic_read(&pending))
			call_pair();
		put_cpu();
		cond_resched();
	}
	unregister_nmi_handler(NMI_LOCAL, KBUILD_MODNAME);
	return 0;
}

DEFINE_DEBUGFS_ATTRIBUTE(pairs_fops, NULL, run_pairs, "%llu\n");
DEFINE_DEBUGFS_ATTRIBUTE(wide_fops, NULL, run_wide, "%llu\n");
DEFINE_DEBUGFS_ATTRIBUTE(mistyped_fops, NULL, run_mistyped, "%llu\n");
DEFINE_DEBUGFS_ATTRIBUTE(past_endbr_fops, NULL, run_past_endbr, "%llu\n");
DEFINE_DEBUGFS_ATTRIBUTE(static_fops, NULL, run_static, "%llu\n");
DEFINE_DEBUGFS_ATTRIBUTE(irqs_fops, NULL, run_irqs, "%llu\n");
DEFINE_DEBUGFS_ATTRIBUTE(nmis_fops, NULL, run_nmis, "%llu\n");

static int __init pibe_selftest_init(void)
{
	call_wide(init_target, INIT_CALLS);

	dir = debugfs_create_dir(KBUILD_MODNAME, NULL);
	debugfs_create_file_unsafe("run_pairs", 0200, dir, NULL, &pairs_fops);
	debugfs_create_file_unsafe("run_wide", 0200, dir, NULL, &wide_fops);
	debugfs_create_file_unsafe("run_mistyped", 0200, dir, NULL, &mistyped_fops);
	debugfs_create_file_unsafe("run_past_endbr", 0200, dir, NULL, &past_endbr_fops);
	debugfs_create_file_unsafe("run_static", 0200, dir, NULL, &static_fops);
	debugfs_create_file_unsafe("run_irqs", 0200, dir, NULL, &irqs_fops);
	debugfs_create_file_unsafe("run_nmis", 0200, dir, NULL, &nmis_fops);
	debugfs_create_atomic_t("pairs", 0400, dir, &pairs);
	return 0;
}
module_init(pibe_selftest_init);

static void __exit pibe_selftest_exit(void)
{
	debugfs_remove(dir);
	call_wide(exit_target, EXIT_CALLS);
}
module_exit(pibe_selftest_exit);

MODULE_DESCRIPTION("Calls in known numbers, for PIBE's selftests");
MODULE_LICENSE("GPL");
