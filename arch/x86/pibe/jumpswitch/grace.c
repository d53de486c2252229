// SPDX-License-Identifier: GPL-2.0
/*
 * Wait until no task can still be inside a stub that has been retired. A stub
 * makes no call, so a task has left it once it has scheduled voluntarily, which
 * is what RCU-tasks waits for.
 *
 * A real-time task may hold a CPU for ever. So nothing here needs a busy CPU to
 * run any work, and no thread sleeps waiting for one.
 */
#include <linux/cpu.h>
#include <linux/delay.h>
#include <linux/percpu.h>
#include <linux/rcupdate.h>
#include <linux/sched.h>
#include <linux/workqueue.h>

#include "jumpswitch.h"

static void do_nothing(struct work_struct *work)
{
}

static DEFINE_PER_CPU(struct work_struct, wake_up_work);

static unsigned long context_switches(const struct task_struct *task)
{
	return READ_ONCE(task->nvcsw) + READ_ONCE(task->nivcsw);
}

/*
 * RCU-tasks ignores idle tasks, so wait for each of them here. An idle task is
 * never preempted, so once it has been off its CPU it is in no old stub.
 */
static void wait_for_idle_task(int cpu)
{
	struct work_struct *work = &per_cpu(wake_up_work, cpu);
	const struct task_struct *idle = idle_task(cpu);
	unsigned long before = context_switches(idle);

	if (!work->func)
		INIT_WORK(work, do_nothing);

	while (task_curr(idle) && context_switches(idle) == before) {
		schedule_work_on(cpu, work);
		fsleep(USEC_PER_MSEC);
	}
}

static void (*when_over)(void);

static void run_function(struct work_struct *work)
{
	when_over();
}

static DECLARE_WORK(function_work, run_function);

static void grace_period_over(struct rcu_head *head)
{
	queue_work(system_unbound_wq, &function_work);
}

void pibe_after_grace_period(void (*function)(void))
{
	static struct rcu_head head;
	int cpu;

	cpus_read_lock();
	for_each_online_cpu(cpu)
		wait_for_idle_task(cpu);
	cpus_read_unlock();

	when_over = function;
	call_rcu_tasks(&head, grace_period_over);
}
