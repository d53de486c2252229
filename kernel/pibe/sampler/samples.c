// SPDX-License-Identifier: GPL-2.0
/* Count the branches and ranges of each window by address, and name them later. */

#include <kunit/visibility.h>
#include <linux/export.h>
#include <linux/log2.h>
#include <linux/perf_event.h>
#include <linux/pibe_sampler.h>
#include <linux/sched.h>
#include <linux/slab.h>

#include "../common/slots.h"
#include "samples.h"

#define for_each_kind(kind) \
	for (enum pibe_sample_kind kind = 0; kind < PIBE_NR_SAMPLE_KINDS; kind++)

/* Returns NULL if there is not enough memory. */
struct pibe_samples *pibe_samples_create(u32 nr_slots)
{
	const gfp_t gfp = GFP_KERNEL | __GFP_NOWARN;
	struct pibe_samples *samples = kzalloc(sizeof(*samples), gfp);

	if (!samples)
		return NULL;

	samples->nr_slots = roundup_pow_of_two(nr_slots);
	for_each_kind(kind) {
		samples->keys[kind] = kvcalloc(samples->nr_slots, sizeof(atomic64_t), gfp);
		samples->counts[kind] = kvcalloc(samples->nr_slots + 1, sizeof(atomic64_t), gfp);
		if (!samples->keys[kind] || !samples->counts[kind]) {
			pibe_samples_destroy(samples);
			return NULL;
		}
	}
	return samples;
}
EXPORT_SYMBOL_IF_KUNIT(pibe_samples_create);

void pibe_samples_destroy(struct pibe_samples *samples)
{
	if (!samples)
		return;

	for_each_kind(kind) {
		kvfree(samples->keys[kind]);
		kvfree(samples->counts[kind]);
	}
	pibe_edges_clear(&samples->kept);
	kfree(samples);
}
EXPORT_SYMBOL_IF_KUNIT(pibe_samples_destroy);

static void count_span(struct pibe_samples *samples, enum pibe_sample_kind kind,
		       struct pibe_span span)
{
	u32 slot;

	if (!span.from)
		return;

	slot = pibe_find_slot(samples->keys[kind], samples->nr_slots,
			      pibe_slot_key(span.from, span.to));
	atomic64_inc(&samples->counts[kind][slot]);
}

/* Safe in an NMI. @window is NULL if the interrupt brought none. */
void pibe_samples_count(struct pibe_samples *samples, const struct perf_branch_stack *window,
			u64 period)
{
	struct pibe_walk walk = {};

	if (!window || !window->nr) {
		atomic64_inc(&samples->empty);
		return;
	}

	for (u64 i = pibe_arch_host_records(window); i--;) {
		const struct perf_branch_entry *entry = &window->entries[i];
		struct pibe_span record = { entry->from, pibe_arch_real_target(entry->to) };

		/* AMD also records branches that were only speculated. */
		if (entry->spec == PERF_BR_SPEC_WRONG_PATH)
			continue;

		pibe_walk_record(&walk, record, pibe_arch_code_at(record.from),
				 pibe_arch_code_at(record.to));
		count_span(samples, PIBE_RANGE, walk.range);
		count_span(samples, PIBE_BRANCH, walk.branch);
	}
	atomic64_inc(&samples->windows);
	atomic64_add(period, &samples->events);
}
EXPORT_SYMBOL_IF_KUNIT(pibe_samples_count);

/* Find the first slot in use from *@slot on. */
static bool next_key(const struct pibe_samples *samples, enum pibe_sample_kind kind, u32 *slot,
		     u64 *key)
{
	for (; *slot < samples->nr_slots; ++*slot) {
		if (*slot % SZ_4K == 0)
			cond_resched();
		*key = atomic64_read(&samples->keys[kind][*slot]);
		if (!pibe_slot_is_free(*key))
			return true;
	}
	return false;
}

#define for_each_key(samples, kind, slot, key) \
	for (u32 slot = 0; next_key(samples, kind, &slot, key); slot++)

static void add_line(struct pibe_samples *samples, const struct list_head *objects,
		     enum pibe_sample_kind kind, u64 key, u64 count, struct pibe_edges *lines)
{
	struct pibe_location *from = &samples->from, *to = &samples->to;

	pibe_locate(objects, pibe_key_from(key), from);
	pibe_locate(objects, pibe_key_to(key), to);

	/* A range cannot span two functions, so this window lacked a record. */
	if (kind == PIBE_RANGE && (!from->symbol || from->symbol != to->symbol))
		return;

	pibe_edges_printf(lines, count, "%s\t%s\t%s", kind == PIBE_RANGE ? "range" : "branch",
			  from->text, to->text);
}

/*
 * Move to @samples->kept, by name, each branch and range that has an end in the
 * @size bytes at @start, and free its slot. If another CPU is counting a window
 * meanwhile, a count may go to the key that takes the slot next.
 */
void pibe_samples_keep(struct pibe_samples *samples, const struct list_head *objects,
		       unsigned long start, unsigned long size)
{
	u64 key, count;

	for_each_kind(kind) {
		for_each_key(samples, kind, slot, &key) {
			if (pibe_key_from(key) - start >= size && pibe_key_to(key) - start >= size)
				continue;

			count = atomic64_xchg(&samples->counts[kind][slot], 0);
			atomic64_set_release(&samples->keys[kind][slot], PIBE_SLOT_VACATED);
			if (samples->kept.nr < samples->nr_slots)
				add_line(samples, objects, kind, key, count, &samples->kept);
			else
				samples->kept.lost += count;
		}
	}
}
EXPORT_SYMBOL_IF_KUNIT(pibe_samples_keep);

/* Add every branch and range to @lines. */
void pibe_samples_read(struct pibe_samples *samples, const struct list_head *objects,
		       struct pibe_edges *lines)
{
	u64 key;

	for_each_kind(kind) {
		for_each_key(samples, kind, slot, &key) {
			add_line(samples, objects, kind, key,
				 atomic64_read(&samples->counts[kind][slot]), lines);
		}
	}
	pibe_edges_merge(lines, &samples->kept);
}
EXPORT_SYMBOL_IF_KUNIT(pibe_samples_read);

/* How many branches and ranges found no room. */
u64 pibe_samples_dropped(const struct pibe_samples *samples)
{
	u64 dropped = samples->kept.lost;

	for_each_kind(kind)
		dropped += atomic64_read(&samples->counts[kind][samples->nr_slots]);
	return dropped;
}
EXPORT_SYMBOL_IF_KUNIT(pibe_samples_dropped);

/* How many slots the fuller table uses. */
u32 pibe_samples_used(const struct pibe_samples *samples)
{
	u32 most = 0;
	u64 key;

	for_each_kind(kind) {
		u32 used = 0;

		for_each_key(samples, kind, slot, &key)
			used++;
		most = max(most, used);
	}
	return most;
}
EXPORT_SYMBOL_IF_KUNIT(pibe_samples_used);
