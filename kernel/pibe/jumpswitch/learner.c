// SPDX-License-Identifier: GPL-2.0
/*
 * The learner decides at run time which branches get a switch. Once in each
 * period, called an epoch, it reads the misses that the CPUs have recorded, and
 * installs arms for the frequent ones.
 *
 * While epochs lead to patches, the learner is "learning", and reads every
 * CPU's table. Otherwise it is "stable": it reads only the busiest CPU's table,
 * and takes up only targets that miss very often.
 */
#include <kunit/visibility.h>
#include <linux/cpu.h>
#include <linux/cpuhotplug.h>
#include <linux/export.h>
#include <linux/moduleparam.h>
#include <linux/percpu.h>
#include <linux/pibe.h>
#include <linux/sched/cputime.h>
#include <linux/seq_buf.h>
#include <linux/slab.h>
#include <linux/workqueue.h>

#include "../common/compat.h"
#include "arms.h"
#include "learner.h"

#undef MODULE_PARAM_PREFIX
#define MODULE_PARAM_PREFIX "pibe."

/*
 * How often a target must miss, in one epoch on one CPU, to get an arm while
 * the learner is learning, and while it is stable. A patch costs about as much
 * as a thousand misses.
 */
#define MISSES_TO_LEARN		8
#define MISSES_TO_WAKE		256

static_assert(sizeof(struct pibe_miss) * PIBE_NR_MISSES == 1 << 16);
static_assert(offsetof(struct pibe_miss, count) == PIBE_MISS_COUNT);

/*
 * A CPU records here if it has no table, or while it runs the learner. Nothing
 * reads it.
 */
static struct pibe_miss unread_misses[PIBE_NR_MISSES];

u32 pibe_recording __read_mostly;
DEFINE_PER_CPU(struct pibe_miss *, pibe_misses) = unread_misses;
DEFINE_PER_CPU(u32, pibe_miss_total);
#if IS_MODULE(CONFIG_PIBE_KUNIT_TEST)
EXPORT_PER_CPU_SYMBOL_GPL(pibe_miss_total);
#endif

/* A CPU's own table, and when it was last emptied. */
struct last_read {
	struct pibe_miss *table;
	u32 epoch;
	u32 miss_total;
};

/* All under pibe_jumpswitch_lock. */
static DEFINE_PER_CPU(struct last_read, last_reads);
static bool stable, frozen;
static u64 worker_ns;

static unsigned int epoch_ms = 1000;

static int set_epoch_ms(const char *value, const struct kernel_param *param)
{
	return param_set_uint_minmax(value, param, 10, 3600 * MSEC_PER_SEC);
}

module_param_call(epoch_ms, set_epoch_ms, param_get_uint, &epoch_ms, 0644);
MODULE_PARM_DESC(epoch_ms, "How often JumpSwitches learn, in milliseconds");

static u32 misses_since_read(int cpu)
{
	return READ_ONCE(per_cpu(pibe_miss_total, cpu)) - per_cpu(last_reads, cpu).miss_total;
}

/* Empty @cpu's table, and propose what missed at least @threshold times an epoch. */
static void read_misses(int cpu, u32 threshold)
{
	struct last_read *last = &per_cpu(last_reads, cpu);
	struct pibe_miss *table = READ_ONCE(last->table);
	u32 epochs = max(pibe_epoch - last->epoch, 1U);

	last->epoch = pibe_epoch;
	last->miss_total += misses_since_read(cpu);
	if (!table)
		return;

	for (struct pibe_miss *miss = table; miss < table + PIBE_NR_MISSES; miss++) {
		u32 count = READ_ONCE(miss->count);

		if (!count)
			continue;
		WRITE_ONCE(miss->count, 0);
		if (count >= (u64)threshold * epochs)
			pibe_propose_arm(READ_ONCE(miss->key), count / epochs);
	}
	cond_resched();
}

static int cpu_with_most_unread(void)
{
	int cpu, most = raw_smp_processor_id();

	for_each_online_cpu(cpu) {
		if (misses_since_read(cpu) > misses_since_read(most))
			most = cpu;
	}
	return most;
}

static void propose_arms(void)
{
	int cpu;

	pibe_epoch++;
	if (stable) {
		read_misses(cpu_with_most_unread(), MISSES_TO_WAKE);
	} else {
		for_each_online_cpu(cpu)
			read_misses(cpu, MISSES_TO_LEARN);
	}
}

static void use_own_table(int cpu)
{
	struct pibe_miss *table = READ_ONCE(per_cpu(last_reads, cpu).table);

	WRITE_ONCE(per_cpu(pibe_misses, cpu), table ?: unread_misses);
}

static void run_epoch(struct work_struct *work);
/* An idle machine is not woken for this. */
static DECLARE_DEFERRABLE_WORK(epoch_work, run_epoch);
/*
 * This queue is unbound, so that a real-time task cannot delay the work by
 * holding one CPU. It is freezable, because the code that resumes a machine
 * cannot handle the INT3 of a half-done patch.
 */
static struct workqueue_struct *epoch_queue __ro_after_init;

void pibe_await_epoch(void)
{
	queue_delayed_work(epoch_queue, &epoch_work, msecs_to_jiffies(READ_ONCE(epoch_ms)));
}

static void end_epoch(void)
{
	int cpu = raw_smp_processor_id();
	u64 start = task_sched_runtime(current);
	bool patched;

	guard(mutex)(&pibe_jumpswitch_lock);

	/*
	 * Do not record the learner's own misses, which would drown the
	 * workload's. The worker may migrate meanwhile, but seldom does.
	 */
	WRITE_ONCE(per_cpu(pibe_misses, cpu), unread_misses);
	if (pibe_condemn_programs())
		pibe_drop_dead_arms();
	if (!frozen)
		propose_arms();
	patched = pibe_install_arms();
	use_own_table(cpu);

	if (!frozen) {
		stable = !patched;
		pibe_await_epoch();
	}
	worker_ns += task_sched_runtime(current) - start;
}

static void run_epoch(struct work_struct *work)
{
	end_epoch();
	pibe_free_programs();
}

/*
 * Discard the recorded misses, which arose under other switches or over an
 * unknown time.
 */
static void start_afresh(void)
{
	int cpu;

	for_each_online_cpu(cpu)
		read_misses(cpu, U32_MAX);
	stable = false;
}

int pibe_learner_relearn(void)
{
	if (pibe_jumpswitch_off_because())
		return -EOPNOTSUPP;

	guard(mutex)(&pibe_jumpswitch_lock);
	start_afresh();
	pibe_forget_all();
	return 0;
}

int pibe_learner_freeze(bool freeze)
{
	if (pibe_jumpswitch_off_because())
		return -EOPNOTSUPP;

	guard(mutex)(&pibe_jumpswitch_lock);
	if (frozen && !freeze) {
		start_afresh();
		pibe_await_epoch();
	}
	frozen = freeze;
	WRITE_ONCE(pibe_recording, !frozen);
	return 0;
}
EXPORT_SYMBOL_IF_KUNIT(pibe_learner_freeze);

bool pibe_learner_is_frozen(void)
{
	guard(mutex)(&pibe_jumpswitch_lock);
	return frozen;
}

void pibe_learner_describe(struct seq_buf *out)
{
	struct pibe_learned_totals totals;

	if (pibe_jumpswitch_off_because()) {
		seq_buf_printf(out, "jumpswitch: off (%s)\n", pibe_jumpswitch_off_because());
		return;
	}

	guard(mutex)(&pibe_jumpswitch_lock);
	totals = pibe_learned_totals();
	seq_buf_printf(out, "jumpswitch: %s\n", frozen ? "frozen" : stable ? "stable" : "learning");
	seq_buf_printf(out, "jumpswitch-learned: %u switches, %u arms, %zu of %zu bytes\n",
		       totals.switches, totals.arms, totals.bytes, pibe_arm_budget());
	seq_buf_printf(out, "jumpswitch-work: %u epochs, %llu patches, %llu put off, %llu ns\n",
		       pibe_epoch, totals.patches, totals.failures, worker_ns);
}

/* A table outlives its CPU's time online: a preempted recorder may still write to it. */
static int give_table(unsigned int cpu)
{
	struct last_read *last = &per_cpu(last_reads, cpu);

	/* If this fails the CPU still runs, but its misses are not learned from. */
	if (!last->table) {
		/* Pairs with the dependent loads in read_misses(), which must see it zeroed. */
		smp_store_release(&last->table,
				  kvzalloc_node(sizeof(unread_misses), GFP_KERNEL, cpu_to_node(cpu)));
	}
	use_own_table(cpu);
	return 0;
}

void pibe_stop_recording(void)
{
	WRITE_ONCE(pibe_recording, false);
}

/* Around hibernation, as in kexec, C functions return while per-CPU data is out of reach. */
static int suspend_recording(PIBE_SYSCORE_PARAMETERS)
{
	pibe_stop_recording();
	return 0;
}

static void resume_recording(PIBE_SYSCORE_PARAMETERS)
{
	WRITE_ONCE(pibe_recording, !frozen);
}

static struct syscore_ops recording_ops = {
	.suspend	= suspend_recording,
	.resume		= resume_recording,
};

/*
 * This is a late initcall, so that branches which run only during boot are not
 * learned.
 */
static int __init pibe_learner_init(void)
{
	int err;

	if (pibe_jumpswitch_off_because())
		return 0;

	epoch_queue = alloc_workqueue("pibe_learner", WQ_UNBOUND | WQ_FREEZABLE, 1);
	if (!epoch_queue)
		return -ENOMEM;
	err = cpuhp_setup_state(CPUHP_AP_ONLINE_DYN, "pibe/jumpswitch:online", give_table, NULL);
	if (err < 0)
		return err;
	pibe_register_syscore(recording_ops);
	WRITE_ONCE(pibe_recording, !frozen);
	pibe_await_epoch();
	return 0;
}
late_initcall(pibe_learner_init);
