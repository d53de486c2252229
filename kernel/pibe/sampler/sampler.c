// SPDX-License-Identifier: GPL-2.0
/*
 * Start, stop and read the sampler, which profiles a kernel from the CPU's
 * branch records. events.c delivers the records, samples.c counts them, and
 * objects.c names their addresses.
 */

#define pr_fmt(fmt) "pibe: " fmt

#include <linux/cleanup.h>
#include <linux/export.h>
#include <linux/math64.h>
#include <linux/mutex.h>
#include <linux/pibe_sampler.h>
#include <linux/printk.h>
#include <linux/rcupdate.h>
#include <linux/seq_buf.h>
#include <linux/sizes.h>

#include "../common/snapshot.h"
#include "events.h"
#include "sampler.h"
#include "samples.h"

unsigned int pibe_sampler_slots = SZ_128K;

/* Protects all that follows. Counting itself never takes it. */
static DEFINE_MUTEX(sampler_lock);

static LIST_HEAD(objects);
/* NULL until the first start, and after a reset while off. */
static struct pibe_samples *samples;
/* Equal to @samples while the sampler runs, and otherwise NULL. */
static struct pibe_samples __rcu *active;
/* What the last start returned. */
static int start_error;

void pibe_sampler_count(const struct perf_branch_stack *window, u64 period, bool throttled)
{
	struct pibe_samples *into;

	guard(rcu)();

	into = rcu_dereference(active);
	if (!into)
		return;
	if (throttled)
		atomic64_inc(&into->throttled);
	pibe_samples_count(into, window, period);
}

#if IS_ENABLED(CONFIG_PIBE_KUNIT_TEST)
/* No emulator has branch records, so the selftests bring their own. */
EXPORT_SYMBOL_NS_GPL(pibe_sampler_count, PIBE_SELFTEST);
#endif

#define ALTERNATIVES	"use CONFIG_PIBE_PROFILE_COUNTERS, or \"pibe record --source timer\""

static void explain(struct seq_buf *out, int err)
{
	switch (err) {
	case -EOPNOTSUPP:
		seq_buf_printf(out, "%s; " ALTERNATIVES, pibe_arch_why_no_records());
		break;
	case -EBUSY:
		seq_buf_puts(out, "another user of perf holds the branch records or all counters; stop it first");
		break;
	case -EACCES:
		seq_buf_puts(out, "perf events in the kernel need CAP_PERFMON, and no ban by lockdown or a security module");
		break;
	case -ENOMEM:
		seq_buf_puts(out, "out of memory; lower sample_slots");
		break;
	default:
		seq_buf_printf(out, "perf refuses the event (%pe); " ALTERNATIVES, ERR_PTR(err));
	}
}

static int start_sampling(void)
{
	/* The events come first, so that a machine without them allocates nothing. */
	int err = pibe_events_start();

	if (err)
		return err;

	if (!samples)
		samples = pibe_samples_create(READ_ONCE(pibe_sampler_slots));
	if (!samples) {
		pibe_events_stop();
		return -ENOMEM;
	}
	rcu_assign_pointer(active, samples);
	return 0;
}

int pibe_sampler_start(void)
{
	DECLARE_SEQ_BUF(reason, 256);

	guard(mutex)(&sampler_lock);

	if (rcu_access_pointer(active))
		return 0;

	start_error = start_sampling();
	if (start_error) {
		explain(&reason, start_error);
		pr_warn_ratelimited("cannot sample: %s\n", seq_buf_str(&reason));
	}
	return start_error;
}

void pibe_sampler_stop(void)
{
	guard(mutex)(&sampler_lock);

	if (!rcu_access_pointer(active))
		return;

	RCU_INIT_POINTER(active, NULL);
	pibe_events_stop();
	/* Let the windows under way on other CPUs land before anyone reads or frees. */
	synchronize_rcu();
}

bool pibe_sampler_running(void)
{
	return rcu_access_pointer(active);
}

int pibe_sampler_reset(void)
{
	struct pibe_samples *fresh = NULL;

	guard(mutex)(&sampler_lock);

	if (rcu_access_pointer(active)) {
		fresh = pibe_samples_create(READ_ONCE(pibe_sampler_slots));
		if (!fresh)
			return -ENOMEM;
		rcu_assign_pointer(active, fresh);
		synchronize_rcu();
	}
	pibe_samples_destroy(samples);
	samples = fresh;
	pibe_objects_prune(&objects);
	return 0;
}

/* Fill in the lines, and the header from the period on. */
void pibe_sampler_read(struct pibe_snapshot *snapshot)
{
	u64 period = READ_ONCE(pibe_events_period), windows = 0, throttled = 0, dropped = 0;

	guard(mutex)(&sampler_lock);

	if (samples) {
		pibe_samples_read(samples, &objects, &snapshot->lines);
		windows = atomic64_read(&samples->windows);
		throttled = atomic64_read(&samples->throttled);
		dropped = pibe_samples_dropped(samples);
		if (windows)
			period = div64_u64(atomic64_read(&samples->events), windows);
	}
	pibe_snapshot_header(snapshot, "period %llu", period);
	pibe_snapshot_header(snapshot, "windows %llu", windows);
	pibe_snapshot_header(snapshot, "throttled %llu", throttled);
	pibe_snapshot_header(snapshot, "dropped %llu", dropped);
	pibe_objects_list(&objects, snapshot);
}

void pibe_sampler_describe(struct seq_buf *out)
{
	guard(mutex)(&sampler_lock);

	seq_buf_printf(out, "sampler: %s\n", rcu_access_pointer(active) ? "on" : "off");
	if (start_error) {
		seq_buf_puts(out, "sampler-error: ");
		explain(out, start_error);
		seq_buf_putc(out, '\n');
	}
	pibe_events_describe(out);
	if (!samples)
		return;

	seq_buf_printf(out, "sampler-windows: %lld\n", atomic64_read(&samples->windows));
	seq_buf_printf(out, "sampler-empty: %lld\n", atomic64_read(&samples->empty));
	seq_buf_printf(out, "sampler-throttled: %lld\n", atomic64_read(&samples->throttled));
	seq_buf_printf(out, "sampler-slots: %u of %u\n", pibe_samples_used(samples),
		       samples->nr_slots);
	seq_buf_printf(out, "sampler-dropped: %llu\n", pibe_samples_dropped(samples));
}

int pibe_sampler_load_module(const struct module *mod, const char *name, const u8 *build_id)
{
	guard(mutex)(&sampler_lock);

	return pibe_objects_load(&objects, mod, name, build_id);
}

void pibe_sampler_unload_module(const struct module *mod)
{
	guard(mutex)(&sampler_lock);

	pibe_objects_unload(&objects, mod);
	if (!samples)
		pibe_objects_prune(&objects);
}

/* Give names now to the samples in @text, which is about to be freed or reused. */
void pibe_sampler_keep(const void *text, size_t size)
{
	guard(mutex)(&sampler_lock);

	if (samples && size)
		pibe_samples_keep(samples, &objects, (unsigned long)text, size);
}
