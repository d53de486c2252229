// SPDX-License-Identifier: GPL-2.0
/*
 * The profile that the counters collect. It has three parts: the counters of
 * the calls with a fixed callee in each loaded link, one table for all calls
 * whose target is known only at run time, and the edges kept from unloaded
 * code.
 */

#include <linux/cleanup.h>
#include <linux/kallsyms.h>
#include <linux/list.h>
#include <linux/log2.h>
#include <linux/module.h>
#include <linux/mutex.h>
#include <linux/rcupdate.h>
#include <linux/sched.h>
#include <linux/seq_buf.h>
#include <linux/sizes.h>
#include <linux/slab.h>

#include "link.h"
#include "profile.h"
#include "table.h"

#define UNKNOWN_TARGET	"[unknown]"

static unsigned int slots __ro_after_init = SZ_64K;

static int set_slots(const char *value, const struct kernel_param *param)
{
	return param_set_uint_minmax(value, param, PIBE_MAX_PROBES, PIBE_MAX_SLOTS);
}

#undef MODULE_PARAM_PREFIX
#define MODULE_PARAM_PREFIX "pibe."
module_param_call(slots, set_slots, param_get_uint, &slots, 0);

/* Protects all that follows. Counting itself never takes it. */
static DEFINE_MUTEX(profile_lock);

static LIST_HEAD(links);
/*
 * The table is allocated when counting is first enabled. It is never freed,
 * because the code that counts takes no reference to it.
 */
static struct pibe_table table;
/* Edges from or to unloaded code. Equal names are merged, so reloading adds none. */
static struct pibe_edges kept;
/* How many calls were lost because their site was unloaded before it was named. */
static u64 nameless;

static const struct pibe_link *link_of(const struct pibe_site *site)
{
	const struct pibe_link *link;

	list_for_each_entry(link, &links, list) {
		if (pibe_link_has_site(link, site))
			return link;
	}
	return NULL;
}

static const char *target_name(unsigned long target, char buffer[KSYM_NAME_LEN])
{
	const struct pibe_link *link;

	if (!target)
		return UNKNOWN_TARGET;

	list_for_each_entry(link, &links, list) {
		const char *name = pibe_link_function_name(link, target);

		if (name)
			return name;
	}
	/* sprint_symbol() would reveal the address of a target that has no symbol. */
	return kallsyms_lookup(target, NULL, NULL, NULL, buffer) ?: UNKNOWN_TARGET;
}

/* Returns false if the site is in no loaded link. */
static bool add_call(struct pibe_edges *edges, const struct pibe_call *call, u64 count)
{
	const struct pibe_link *link = link_of(call->site);
	char buffer[KSYM_NAME_LEN];

	if (link && count)
		pibe_link_add_edge(link, call->site, target_name(call->target, buffer), count,
				   edges);
	return link;
}

/* Find the first slot in use from *@slot on. */
static bool next_call(u32 *slot, struct pibe_call *call)
{
	lockdep_assert_held(&profile_lock);

	for (; *slot < table.nr_slots; ++*slot) {
		if (*slot % PIBE_CHUNK_COUNTERS == 0)
			cond_resched();
		if (pibe_table_lookup(&table, *slot, call))
			return true;
	}
	return false;
}

#define for_each_call(slot, call) \
	for (u32 slot = 0; next_call(&slot, call); slot++)

/* How many calls were made while counting, yet are in no edge. */
static u64 count_dropped(void)
{
	u64 dropped = pibe_table_dropped(&table) + kept.lost + nameless;
	struct pibe_call call;

	for_each_call(slot, &call) {
		if (!link_of(call.site))
			dropped += pibe_counters_read(&table.counts, slot);
	}
	return dropped;
}

static void set_counting(bool on)
{
	const struct pibe_link *link;

	list_for_each_entry(link, &links, list)
		pibe_link_set_counting(link, on);
	/* __pibe_count_target() must not see the table before its contents. */
	smp_store_release(&pibe_active_table, on ? &table : NULL);
}

int pibe_profile_enable(void)
{
	struct pibe_link *link;
	int err;

	guard(mutex)(&profile_lock);

	if (!table.nr_slots) {
		err = pibe_table_init(&table, slots);
		if (err)
			return err;
	}
	list_for_each_entry(link, &links, list) {
		err = pibe_link_prepare(link);
		if (err)
			return err;
	}
	set_counting(true);
	return 0;
}

void pibe_profile_disable(void)
{
	guard(mutex)(&profile_lock);

	set_counting(false);
	/* Let increments under way on other CPUs land before anyone reads. */
	synchronize_rcu();
}

bool pibe_profile_enabled(void)
{
	guard(mutex)(&profile_lock);

	return pibe_active_table;
}

void pibe_profile_reset(void)
{
	struct pibe_link *link;

	guard(mutex)(&profile_lock);

	pibe_edges_clear(&kept);
	nameless = 0;
	pibe_counters_reset(&table.counts);
	list_for_each_entry(link, &links, list)
		pibe_counters_reset(&link->counts);
}

/* Add every edge to @edges. Returns the number of dropped calls. */
u64 pibe_profile_read(struct pibe_edges *edges)
{
	const struct pibe_link *link;
	struct pibe_call call;

	guard(mutex)(&profile_lock);

	list_for_each_entry(link, &links, list)
		pibe_link_read(link, edges);
	for_each_call(slot, &call)
		add_call(edges, &call, pibe_counters_read(&table.counts, slot));
	pibe_edges_merge(edges, &kept);
	return count_dropped();
}

void pibe_profile_describe(struct seq_buf *out)
{
	const struct pibe_link *link;
	u32 sites = 0, used = 0;
	struct pibe_call call;

	guard(mutex)(&profile_lock);

	list_for_each_entry(link, &links, list)
		sites += link->unit->nr_sites;
	for_each_call(slot, &call)
		used++;

	seq_buf_printf(out, "counters: %s\n", pibe_active_table ? "on" : "off");
	seq_buf_printf(out, "sites: %u\n", sites);
	seq_buf_printf(out, "slots: %u of %lu\n", used, roundup_pow_of_two(slots));
	seq_buf_printf(out, "dropped: %llu\n", count_dropped());
}

/* Move the count of a slot to the kept edges. */
static void keep_call(u32 slot, const struct pibe_call *call)
{
	u64 count = pibe_table_vacate(&table, slot);

	if (!add_call(&kept, call, count))
		nameless += count;
}

static bool involves(const struct pibe_call *call, const struct module *mod)
{
	return within_module((unsigned long)call->site, mod) || within_module(call->target, mod);
}

/* @unit is NULL if the module is not instrumented. */
int pibe_profile_add_module(const struct module *mod, const struct pibe_unit *unit)
{
	struct pibe_link *link;
	struct pibe_call call;

	guard(mutex)(&profile_lock);

	/*
	 * The table may still have slots for code that was at these addresses
	 * before, such as a JIT image or a module that ran after its last
	 * notifier. Empty them now, or their counts would be given this
	 * module's names.
	 */
	for_each_call(slot, &call) {
		if (!involves(&call, mod))
			continue;
		if (within_module(call.target, mod))
			call.target = 0;
		keep_call(slot, &call);
	}

	if (!unit)
		return 0;

	link = kzalloc(sizeof(*link), GFP_KERNEL);
	if (!link)
		return -ENOMEM;
	link->owner = mod;
	link->unit = unit;

	if (pibe_active_table) {
		if (pibe_link_prepare(link)) {
			kfree(link);
			return -ENOMEM;
		}
		pibe_link_set_counting(link, true);
	}
	list_add_tail(&link->list, &links);
	return 0;
}

/* Name the targets in the module's init text while it still has symbols. */
void pibe_profile_remove_init(const struct module *mod)
{
	struct pibe_call call;

	guard(mutex)(&profile_lock);

	for_each_call(slot, &call) {
		if (within_module_init(call.target, mod))
			keep_call(slot, &call);
	}
}

void pibe_profile_remove_module(const struct module *mod)
{
	struct pibe_link *link;
	struct pibe_call call;

	guard(mutex)(&profile_lock);

	for_each_call(slot, &call) {
		if (involves(&call, mod))
			keep_call(slot, &call);
	}

	list_for_each_entry(link, &links, list) {
		if (link->owner != mod)
			continue;
		pibe_link_read(link, &kept);
		pibe_link_destroy(link);
		list_del(&link->list);
		kfree(link);
		return;
	}
}

static int __init pibe_profile_init(void)
{
	static struct pibe_link vmlinux = { .unit = &__pibe_unit };

	guard(mutex)(&profile_lock);

	list_add(&vmlinux.list, &links);
	return 0;
}
early_initcall(pibe_profile_init);
