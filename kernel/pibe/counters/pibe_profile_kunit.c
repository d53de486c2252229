// SPDX-License-Identifier: GPL-2.0
/* The profiler's data structures, on instances of their own. */

#include <kunit/test.h>
#include <linux/args.h>
#include <linux/cpu.h>
#include <linux/cpumask.h>
#include <linux/module.h>
#include <linux/sizes.h>
#include <linux/slab.h>
#include <linux/smp.h>

#include "link.h"
#include "table.h"

#define LOWEST_ADDRESS	(-(unsigned long)SZ_2G)
#define TARGET(i)	(LOWEST_ADDRESS + 16 * ((i) + 1))

/* Zeroed before each test and destroyed after it. */
static struct pibe_counters counters;
static struct pibe_table table;
static struct pibe_edges edges, other_edges;

/* Each string starts at a multiple of eight. */
static const char strings[][8] = { "a.c:f", "b.c:g", "b.c:h", "1", "2.1" };
enum { NAME_F = 0, NAME_G = 8, NAME_H = 16, PLACE_1 = 24, PLACE_2 = 32 };

static const struct pibe_site sites[] = {
	{ NAME_F, NAME_G, PLACE_1, PIBE_DIRECT },
	{ NAME_F, NAME_H, PLACE_2, PIBE_ASM },
	{ NAME_F, NAME_G, PLACE_1, PIBE_DIRECT },
	{ NAME_G, 0, PLACE_1, PIBE_INDIRECT },
	{ NAME_H, 0, PLACE_1, PIBE_STATIC },
};

static const struct pibe_function functions[] = {
	{ (void *)TARGET(2), NAME_H },
	{ (void *)TARGET(0), NAME_F },
	{ (void *)TARGET(1), NAME_G },
};

static u64 __percpu *chunks[1];

static const struct pibe_unit unit = {
	.chunks = chunks,
	.sites = sites,
	.functions = functions,
	.strings = (const char *)strings,
	.nr_fixed = 3,
	.nr_sites = ARRAY_SIZE(sites),
	.nr_functions = ARRAY_SIZE(functions),
};

static struct pibe_link link = { .unit = &unit };

static void destroy_all(struct kunit *test)
{
	pibe_counters_destroy(&counters);
	pibe_table_destroy(&table);
	pibe_edges_clear(&edges);
	pibe_edges_clear(&other_edges);
	pibe_link_destroy(&link);
}

static void counters_span_chunks(struct kunit *test)
{
	const u32 nr = 2 * PIBE_CHUNK_COUNTERS + 1;

	KUNIT_ASSERT_EQ(test, pibe_counters_init(&counters, nr), 0);
	for (u32 i = 0; i < nr; i++) {
		for (u32 n = 0; n < i % 5; n++)
			pibe_counters_inc(&counters, i);
	}
	for (u32 i = 0; i < nr; i++)
		KUNIT_ASSERT_EQ(test, pibe_counters_read(&counters, i), i % 5);
}

static void counters_add_up_all_cpus_in_64_bits(struct kunit *test)
{
	int cpu;

	KUNIT_ASSERT_EQ(test, pibe_counters_init(&counters, 1), 0);
	for_each_possible_cpu(cpu)
		*per_cpu_ptr(pibe_counter(&counters, 0), cpu) = U32_MAX;
	pibe_counters_inc(&counters, 0);
	KUNIT_EXPECT_EQ(test, pibe_counters_read(&counters, 0),
			(u64)U32_MAX * num_possible_cpus() + 1);
}

static void counters_restart(struct kunit *test)
{
	KUNIT_ASSERT_EQ(test, pibe_counters_init(&counters, 2), 0);
	pibe_counters_inc(&counters, 0);
	pibe_counters_inc(&counters, 1);
	KUNIT_EXPECT_EQ(test, pibe_counters_take(&counters, 0), 1);
	KUNIT_EXPECT_EQ(test, pibe_counters_read(&counters, 0), 0);
	KUNIT_EXPECT_EQ(test, pibe_counters_read(&counters, 1), 1);

	pibe_counters_reset(&counters);
	pibe_counters_inc(&counters, 0);
	KUNIT_EXPECT_EQ(test, pibe_counters_read(&counters, 0), 1);
	KUNIT_EXPECT_EQ(test, pibe_counters_read(&counters, 1), 0);
}

static u64 count_of(const struct pibe_site *site, unsigned long target)
{
	struct pibe_call call;
	u64 count = 0;

	for (u32 slot = 0; slot < table.nr_slots; slot++) {
		if (pibe_table_lookup(&table, slot, &call) && call.site == site &&
		    call.target == target)
			count += pibe_counters_read(&table.counts, slot);
	}
	return count;
}

static u32 slots_used(void)
{
	struct pibe_call call;
	u32 used = 0;

	for (u32 slot = 0; slot < table.nr_slots; slot++)
		used += pibe_table_lookup(&table, slot, &call);
	return used;
}

static void count_targets(u32 nr)
{
	for (u32 i = 0; i < nr; i++)
		pibe_table_count(&table, sites, TARGET(i));
}

static void table_tells_sites_and_targets_apart(struct kunit *test)
{
	KUNIT_ASSERT_EQ(test, pibe_table_init(&table, 64), 0);
	pibe_table_count(&table, &sites[0], TARGET(0));
	pibe_table_count(&table, &sites[0], TARGET(0));
	pibe_table_count(&table, &sites[0], ULONG_MAX);
	pibe_table_count(&table, &sites[1], TARGET(0));

	KUNIT_EXPECT_EQ(test, count_of(&sites[0], TARGET(0)), 2);
	KUNIT_EXPECT_EQ(test, count_of(&sites[0], ULONG_MAX), 1);
	KUNIT_EXPECT_EQ(test, count_of(&sites[1], TARGET(0)), 1);
	KUNIT_EXPECT_EQ(test, slots_used(), 3);
}

static void table_has_no_cap_on_targets(struct kunit *test)
{
	const u32 nr = 1000;

	KUNIT_ASSERT_EQ(test, pibe_table_init(&table, 2 * nr), 0);
	count_targets(nr);
	count_targets(nr);
	KUNIT_EXPECT_EQ(test, slots_used(), nr);
	KUNIT_EXPECT_EQ(test, pibe_table_dropped(&table), 0);
	for (u32 i = 0; i < nr; i++)
		KUNIT_ASSERT_EQ(test, count_of(sites, TARGET(i)), 2);
}

static void table_does_not_alias_far_targets(struct kunit *test)
{
	KUNIT_ASSERT_EQ(test, pibe_table_init(&table, 64), 0);
	pibe_table_count(&table, sites, TARGET(0) - SZ_4G);
	pibe_table_count(&table, sites, (u32)TARGET(0));
	pibe_table_count(&table, sites, LOWEST_ADDRESS - 1);

	KUNIT_EXPECT_EQ(test, count_of(sites, 0), 3);
	KUNIT_EXPECT_EQ(test, slots_used(), 1);
}

static void full_table_counts_what_it_drops(struct kunit *test)
{
	KUNIT_ASSERT_EQ(test, pibe_table_init(&table, PIBE_MAX_PROBES), 0);
	count_targets(PIBE_MAX_PROBES + 10);
	count_targets(PIBE_MAX_PROBES + 10);

	KUNIT_EXPECT_EQ(test, pibe_table_dropped(&table), 20);
	for (u32 i = 0; i < PIBE_MAX_PROBES; i++)
		KUNIT_EXPECT_EQ(test, count_of(sites, TARGET(i)), 2);
}

static void vacated_slot_starts_afresh(struct kunit *test)
{
	KUNIT_ASSERT_EQ(test, pibe_table_init(&table, PIBE_MAX_PROBES), 0);
	count_targets(PIBE_MAX_PROBES);
	KUNIT_EXPECT_EQ(test, pibe_table_vacate(&table, 5), 1);

	pibe_table_count(&table, &sites[1], TARGET(0));
	KUNIT_EXPECT_EQ(test, count_of(&sites[1], TARGET(0)), 1);
	KUNIT_EXPECT_EQ(test, pibe_table_dropped(&table), 0);
}

static void vacated_slots_hide_no_key(struct kunit *test)
{
	struct pibe_call call;

	/* Unevenly spaced keys collide, so that many lie away from their first slot. */
	KUNIT_ASSERT_EQ(test, pibe_table_init(&table, PIBE_MAX_PROBES), 0);
	for (u32 i = 0; i < PIBE_MAX_PROBES; i++)
		pibe_table_count(&table, sites, TARGET(i * i * i));
	for (u32 slot = 0; slot < table.nr_slots; slot += 2)
		pibe_table_vacate(&table, slot);

	for (u32 slot = 1; slot < table.nr_slots; slot += 2) {
		KUNIT_ASSERT_TRUE(test, pibe_table_lookup(&table, slot, &call));
		pibe_table_count(&table, call.site, call.target);
		KUNIT_EXPECT_EQ(test, pibe_counters_read(&table.counts, slot), 2);
	}
	KUNIT_EXPECT_EQ(test, slots_used(), table.nr_slots / 2);
}

#define RACED_TARGETS	500

static void race_for_slots(void *waiting)
{
	atomic_dec(waiting);
	while (atomic_read(waiting))
		cpu_relax();
	count_targets(RACED_TARGETS);
}

static void cpus_share_the_slots_they_race_for(struct kunit *test)
{
	atomic_t waiting;
	int cpus;

	KUNIT_ASSERT_EQ(test, pibe_table_init(&table, 2 * RACED_TARGETS), 0);
	cpus_read_lock();
	cpus = num_online_cpus();
	atomic_set(&waiting, cpus);
	on_each_cpu(race_for_slots, &waiting, true);
	cpus_read_unlock();

	KUNIT_EXPECT_EQ(test, slots_used(), RACED_TARGETS);
	for (u32 i = 0; i < RACED_TARGETS; i++)
		KUNIT_ASSERT_EQ(test, count_of(sites, TARGET(i)), cpus);
}

/* Expect the lines of the profile that "edges" holds, in order. */
#define EXPECT_LINES(test, ...)						\
	expect_lines(test, (const char *const[]){ __VA_ARGS__ }, COUNT_ARGS(__VA_ARGS__))

static void expect_lines(struct kunit *test, const char *const *lines, size_t nr)
{
	struct pibe_edge **sorted;
	char line[64];

	KUNIT_ASSERT_EQ(test, edges.nr, nr);
	sorted = pibe_edges_sort(&edges);
	KUNIT_ASSERT_NOT_NULL(test, sorted);
	for (size_t i = 0; i < nr; i++) {
		snprintf(line, sizeof(line), "%llu\t%s", sorted[i]->count, sorted[i]->text);
		KUNIT_EXPECT_STREQ(test, line, lines[i]);
	}
	kvfree(sorted);
}

static void only_equal_edges_merge(struct kunit *test)
{
	pibe_edges_add(&edges, 10, "f", "g", "1", PIBE_DIRECT);
	pibe_edges_add(&edges, 4, "x", "g", "1", PIBE_DIRECT);
	pibe_edges_add(&edges, 3, "f", "x", "1", PIBE_DIRECT);
	pibe_edges_add(&edges, 2, "f", "g", "2", PIBE_DIRECT);
	pibe_edges_add(&edges, 1, "f", "g", "1", PIBE_BUILTIN);
	pibe_edges_add(&edges, 20, "f", "g", "1", PIBE_DIRECT);
	pibe_edges_add(&edges, 0, "never", "g", "1", PIBE_DIRECT);

	EXPECT_LINES(test, "30\tf\tg\t1\tdirect", "4\tx\tg\t1\tdirect", "3\tf\tx\t1\tdirect",
		     "2\tf\tg\t2\tdirect", "1\tf\tg\t1\tbuiltin");
}

static void edges_sort_by_count_then_name(struct kunit *test)
{
	pibe_edges_add(&edges, 1, "b", "g", "1", PIBE_STATIC);
	pibe_edges_add(&edges, SZ_4G, "c", "g", "1", PIBE_INDIRECT);
	pibe_edges_add(&edges, 1, "a", "g", "1", PIBE_ASM);

	EXPECT_LINES(test, "4294967296\tc\tg\t1\tindirect", "1\ta\tg\t1\tasm",
		     "1\tb\tg\t1\tstatic");
}

static void merged_edges_outlive_their_source(struct kunit *test)
{
	pibe_edges_add(&edges, 1, "f", "g", "1", PIBE_DIRECT);
	pibe_edges_add(&other_edges, 2, "f", "g", "1", PIBE_DIRECT);
	pibe_edges_add(&other_edges, 5, "f", "h", "1", PIBE_DIRECT);
	pibe_edges_merge(&edges, &other_edges);
	pibe_edges_clear(&other_edges);

	EXPECT_LINES(test, "5\tf\th\t1\tdirect", "3\tf\tg\t1\tdirect");
}

/* What the plugin emits at a site with a fixed callee. */
static void run_site(u32 i)
{
	u64 __percpu *chunk = READ_ONCE(unit.chunks[i / PIBE_CHUNK_COUNTERS]);

	if (chunk)
		this_cpu_inc(chunk[i % PIBE_CHUNK_COUNTERS]);
}

static void link_counts_only_while_on(struct kunit *test)
{
	KUNIT_ASSERT_EQ(test, pibe_link_prepare(&link), 0);
	run_site(1);
	pibe_link_set_counting(&link, true);
	for (u32 i = 0; i < unit.nr_fixed; i++)
		run_site(i);
	pibe_link_set_counting(&link, false);
	run_site(1);

	/* Preparing again, as each enable does, keeps the counts. */
	KUNIT_ASSERT_EQ(test, pibe_link_prepare(&link), 0);
	pibe_link_read(&link, &edges);
	EXPECT_LINES(test, "2\ta.c:f\tb.c:g\t1\tdirect", "1\ta.c:f\tb.c:h\t2.1\tasm");
}

static void destroyed_link_leaves_no_pointer(struct kunit *test)
{
	KUNIT_ASSERT_EQ(test, pibe_link_prepare(&link), 0);
	pibe_link_set_counting(&link, true);
	KUNIT_ASSERT_TRUE(test, chunks[0]);
	pibe_link_destroy(&link);
	KUNIT_EXPECT_FALSE(test, chunks[0]);
}

static void link_names_entry_points_only(struct kunit *test)
{
	KUNIT_EXPECT_NULL(test, pibe_link_function_name(&link, TARGET(0)));
	KUNIT_ASSERT_EQ(test, pibe_link_prepare(&link), 0);

	KUNIT_EXPECT_STREQ(test, pibe_link_function_name(&link, TARGET(0)), "a.c:f");
	KUNIT_EXPECT_STREQ(test, pibe_link_function_name(&link, TARGET(1)), "b.c:g");
	KUNIT_EXPECT_STREQ(test, pibe_link_function_name(&link, TARGET(2)), "b.c:h");
	KUNIT_EXPECT_NULL(test, pibe_link_function_name(&link, TARGET(1) + 1));
}

static void link_knows_its_run_time_sites(struct kunit *test)
{
	KUNIT_EXPECT_FALSE(test, pibe_link_has_site(&link, &sites[2]));
	KUNIT_EXPECT_TRUE(test, pibe_link_has_site(&link, &sites[3]));
	KUNIT_EXPECT_TRUE(test, pibe_link_has_site(&link, &sites[4]));
	KUNIT_EXPECT_FALSE(test, pibe_link_has_site(&link, sites + ARRAY_SIZE(sites)));
}

static struct kunit_case pibe_profile_cases[] = {
	KUNIT_CASE(counters_span_chunks),
	KUNIT_CASE(counters_add_up_all_cpus_in_64_bits),
	KUNIT_CASE(counters_restart),
	KUNIT_CASE(table_tells_sites_and_targets_apart),
	KUNIT_CASE(table_has_no_cap_on_targets),
	KUNIT_CASE(table_does_not_alias_far_targets),
	KUNIT_CASE(full_table_counts_what_it_drops),
	KUNIT_CASE(vacated_slot_starts_afresh),
	KUNIT_CASE(vacated_slots_hide_no_key),
	KUNIT_CASE(cpus_share_the_slots_they_race_for),
	KUNIT_CASE(only_equal_edges_merge),
	KUNIT_CASE(edges_sort_by_count_then_name),
	KUNIT_CASE(merged_edges_outlive_their_source),
	KUNIT_CASE(link_counts_only_while_on),
	KUNIT_CASE(destroyed_link_leaves_no_pointer),
	KUNIT_CASE(link_names_entry_points_only),
	KUNIT_CASE(link_knows_its_run_time_sites),
	{}
};

static struct kunit_suite pibe_profile_suite = {
	.name = "pibe_profile",
	.test_cases = pibe_profile_cases,
	.exit = destroy_all,
};
kunit_test_suite(pibe_profile_suite);

MODULE_DESCRIPTION("KUnit tests for PIBE's edge counters");
MODULE_IMPORT_NS(EXPORTED_FOR_KUNIT_TESTING);
MODULE_LICENSE("GPL");
