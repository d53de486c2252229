// SPDX-License-Identifier: GPL-2.0
/* Keep a perf event on each online CPU, and hand its windows to the sampler. */

#include <linux/cleanup.h>
#include <linux/cpuhotplug.h>
#include <linux/cpumask.h>
#include <linux/export.h>
#include <linux/init.h>
#include <linux/mutex.h>
#include <linux/percpu.h>
#include <linux/perf_event.h>
#include <linux/pibe.h>
#include <linux/pibe_sampler.h>
#include <linux/security.h>
#include <linux/seq_buf.h>
#include <linux/workqueue.h>

#include "../common/compat.h"
#include "events.h"

/* What perf puts in hw.interrupts when it pauses an event until the next tick. */
#define THROTTLED	U64_MAX

unsigned int pibe_events_period = 200000;

/* Protects all that follows. It nests inside sampler_lock, and outside the hotplug lock. */
static DEFINE_MUTEX(events_lock);

static DEFINE_PER_CPU(struct perf_event *, events);
/* The attributes of the event that is opened on each CPU. */
static struct perf_event_attr wanted;
/* The name of what that event counts, or NULL while the sampler is off. */
static const char *event_name;
/* If a selftest has set this, it is opened in place of the CPU's own event. */
static const struct perf_event_attr *substitute;

static void overflow(struct perf_event *event, struct perf_sample_data *data, struct pt_regs *regs)
{
	bool has_window = data->sample_flags & PERF_SAMPLE_BRANCH_STACK;

	pibe_sampler_count(has_window ? data->br_stack : NULL, data->period,
			   event->hw.interrupts == THROTTLED);

	/*
	 * Vary the period by hand, as AMD's BRS does not support frequency
	 * mode. The driver reads this field when it next reloads the counter.
	 */
	event->hw.sample_period = pibe_jitter(READ_ONCE(pibe_events_period),
					      local64_read(&event->count));
}

/*
 * An event can exist and yet be dead. perf never schedules it again if it is
 * pinned and once found no free counter, or if its CPU has been offline.
 */
static bool is_sampled(int cpu)
{
	const struct perf_event *event = per_cpu(events, cpu);

	return event && READ_ONCE(event->state) >= PERF_EVENT_STATE_INACTIVE;
}

static void close_event(int cpu)
{
	struct perf_event *event = per_cpu(events, cpu);

	per_cpu(events, cpu) = NULL;
	if (event)
		perf_event_release_kernel(event);
}

static int open_event(int cpu)
{
	struct perf_event *event;

	wanted.sample_period = READ_ONCE(pibe_events_period);
	event = perf_event_create_kernel_counter(&wanted, cpu, NULL, overflow, NULL);
	if (IS_ERR(event))
		return PTR_ERR(event);

	per_cpu(events, cpu) = event;
	return READ_ONCE(event->state) == PERF_EVENT_STATE_ERROR ? -EBUSY : 0;
}

static void close_events(void)
{
	int cpu;

	for_each_possible_cpu(cpu)
		close_event(cpu);
	event_name = NULL;
}

/*
 * perf_event_create_kernel_counter() skips the permission checks of
 * perf_event_open(), so make them here.
 */
static bool may_sample(struct perf_event_attr *attr)
{
	return !pibe_perf_check(security_perf_event_open, attr, PERF_SECURITY_OPEN) &&
	       !pibe_perf_check(perf_allow_kernel, attr) &&
	       !pibe_perf_check(perf_allow_cpu, attr) && !security_locked_down(LOCKDOWN_PERF);
}

static void choose_event(void)
{
	if (substitute) {
		wanted = *substitute;
		event_name = "a selftest's substitute";
	} else {
		wanted = (struct perf_event_attr) {
			.exclude_user = 1,
			.exclude_hv = 1,
			.exclude_guest = 1,
			.sample_type = PERF_SAMPLE_BRANCH_STACK,
			/* Ranges need every kind of branch, and BRS allows no other filter. */
			.branch_sample_type = PERF_SAMPLE_BRANCH_ANY | PERF_SAMPLE_BRANCH_KERNEL,
		};
		event_name = pibe_arch_choose_event(&wanted);
	}
	wanted.size = sizeof(wanted);
	/*
	 * Pin the event, since being multiplexed with others would lose windows
	 * without a trace. But an exclusive event cannot be pinned beside the
	 * NMI watchdog's.
	 */
	wanted.pinned = !wanted.exclusive;
}

/* Returns 0, or one of the errors that Documentation/pibe/profiling.rst lists. */
int pibe_events_start(void)
{
	int cpu;

	guard(mutex)(&events_lock);

	choose_event();
	if (!may_sample(&wanted)) {
		event_name = NULL;
		return -EACCES;
	}

	for_each_online_cpu(cpu) {
		int err = open_event(cpu);

		/* The CPU is going offline, or cpu_came_online() will see to it. */
		if (err == -ENODEV)
			continue;
		if (err) {
			close_events();
			/* Without a PMU, no driver knows the event. */
			return err == -ENOENT ? -EOPNOTSUPP : err;
		}
	}
	return 0;
}

void pibe_events_stop(void)
{
	guard(mutex)(&events_lock);

	close_events();
}

/* This may have interrupted anything, so it takes no lock. Disabling the PMU stops its records. */
void pibe_emergency_stop_sampler(void)
{
	struct perf_event *event = __this_cpu_read(events);

	if (!event || READ_ONCE(event->state) != PERF_EVENT_STATE_ACTIVE)
		return;
	event->pmu->pmu_disable(event->pmu);
	event->pmu->stop(event, 0);
}

#if IS_ENABLED(CONFIG_PIBE_KUNIT_TEST)
EXPORT_SYMBOL_NS_GPL(pibe_emergency_stop_sampler, PIBE_SELFTEST);
#endif

void pibe_events_describe(struct seq_buf *out)
{
	unsigned int sampled = 0;
	int cpu;

	guard(mutex)(&events_lock);

	if (!event_name)
		return;

	for_each_online_cpu(cpu)
		sampled += is_sampled(cpu);
	seq_buf_printf(out, "sampler-event: %s\n", event_name);
	seq_buf_printf(out, "sampler-cpus: %u of %u\n", sampled, num_online_cpus());
}

/* A CPU that still has no event afterwards shows in pibe_events_describe(). */
static void open_missing_events(struct work_struct *work)
{
	int cpu;

	guard(mutex)(&events_lock);

	if (!event_name)
		return;

	for_each_online_cpu(cpu) {
		if (!is_sampled(cpu)) {
			close_event(cpu);
			open_event(cpu);
		}
	}
}

static DECLARE_WORK(hotplug_work, open_missing_events);

/*
 * Opening an event with a branch stack may flip a static key, which takes the
 * hotplug lock, so it cannot be done here. perf itself stops the events of a
 * CPU that goes offline.
 */
static int cpu_came_online(unsigned int cpu)
{
	queue_work(system_unbound_wq, &hotplug_work);
	return 0;
}

static int __init pibe_events_init(void)
{
	return min(cpuhp_setup_state_nocalls(CPUHP_AP_ONLINE_DYN, "pibe/sampler:online",
					     cpu_came_online, NULL), 0);
}
device_initcall(pibe_events_init);

#if IS_ENABLED(CONFIG_PIBE_KUNIT_TEST)
/* From the next start on, open @attr; or the CPU's own event again if that is NULL. */
void pibe_events_substitute(const struct perf_event_attr *attr)
{
	guard(mutex)(&events_lock);

	substitute = attr;
}
EXPORT_SYMBOL_NS_GPL(pibe_events_substitute, PIBE_SELFTEST);
#endif
