// SPDX-License-Identifier: GPL-2.0
/* The sampler's walk through a window, and its counts, on instances of their own. */

#include <kunit/test.h>
#include <linux/bitmap.h>
#include <linux/module.h>
#include <linux/perf_event.h>
#include <linux/pibe_window.h>
#include <linux/rbtree.h>
#include <linux/seq_buf.h>

#include "../common/slots.h"
#include "events.h"
#include "samples.h"

/* In the walks, the first of an address's three digits says what lies there. */
static enum pibe_code code_at(u64 addr)
{
	switch (addr >> 8) {
	case 0x0:	/* user space */
	case 0xe:	/* entry text */
		return PIBE_CODE_OUTSIDE;
	case 0xc:	/* thunks */
	case 0xd:	/* switch stubs */
		return PIBE_CODE_THUNK;
	default:
		return PIBE_CODE_PLAIN;
	}
}

/* The records are oldest first. "a>b" is a branch, and "a-b" a range. */
static const struct walk_case {
	const char *name;
	const char *expected;
	struct pibe_span records[6];
} walk_cases[] = {
	{ "call and return", "110>200 200-230 230>115 ",
	  { { 0x110, 0x200 }, { 0x230, 0x115 } } },
	{ "loop of one instruction", "110>110 110-110 110>110 ",
	  { { 0x110, 0x110 }, { 0x110, 0x110 } } },
	{ "retpoline", "110>200 200-230 230>240 ",
	  { { 0x110, 0xc00 }, { 0xc00, 0xc06 }, { 0xc0a, 0xc80 }, { 0xc88, 0x200 },
	    { 0x230, 0x240 } } },
	{ "return switch", "110>200 200-230 230>115 ",
	  { { 0x110, 0x200 }, { 0x230, 0xd00 }, { 0xd08, 0xd40 }, { 0xd7a, 0x115 } } },
	{ "switch that misses", "230>115 ",
	  { { 0x230, 0xd00 }, { 0xd08, 0xd40 }, { 0xd40, 0xc00 }, { 0xc10, 0x115 } } },
	{ "tail call", "110>200 200-208 208>300 300-330 330>115 ",
	  { { 0x110, 0x200 }, { 0x208, 0x300 }, { 0x330, 0x115 } } },
	{ "indirect tail call", "110>200 200-200 200>300 ",
	  { { 0x110, 0x200 }, { 0x200, 0xc00 }, { 0xc10, 0x300 } } },
	{ "starts in a thunk", "200-230 230>240 ",
	  { { 0xc00, 0xc06 }, { 0xc10, 0x200 }, { 0x230, 0x240 } } },
	{ "ends in a thunk", "110>200 200-230 ",
	  { { 0x110, 0x200 }, { 0x230, 0xc00 }, { 0xc00, 0xc06 } } },
	{ "unused records", "110>200 230>240 ",
	  { { 0, 0 }, { 0x110, 0x200 }, { 0, 0 }, { 0x230, 0x240 } } },
	{ "unused record in a thunk", "",
	  { { 0x110, 0xc00 }, { 0, 0 }, { 0xc10, 0x200 } } },
	{ "user space", "110>200 310>320 ",
	  { { 0x110, 0x200 }, { 0x230, 0x010 }, { 0x020, 0x030 }, { 0x040, 0xe00 },
	    { 0x310, 0x320 } } },
	{ "interrupt", "110>200 220-230 230>240 ",
	  { { 0x110, 0x200 }, { 0x220, 0xe00 }, { 0xe80, 0x220 }, { 0x230, 0x240 } } },
	{ "interrupt that perf dropped", "110>200 300-310 310>320 ",
	  { { 0x110, 0x200 }, { 0xe08, 0x300 }, { 0x310, 0x320 } } },
	{ "interrupt in a thunk", "",
	  { { 0x110, 0xc00 }, { 0xe08, 0xc00 }, { 0xc10, 0x300 } } },
	{ "gap backwards", "110>230 200>300 ",
	  { { 0x110, 0x230 }, { 0x200, 0x300 } } },
	{ "gap too long", "110>200 10200>300 ",
	  { { 0x110, 0x200 }, { 0x200 + PIBE_MAX_RANGE, 0x300 } } },
};

KUNIT_ARRAY_PARAM_DESC(walk, walk_cases, name);

static void walk_finds_what_the_window_proves(struct kunit *test)
{
	const struct walk_case *param = test->param_value;
	struct pibe_walk walk = {};
	DECLARE_SEQ_BUF(found, 128);

	for (size_t i = 0; i < ARRAY_SIZE(param->records); i++) {
		struct pibe_span record = param->records[i];

		pibe_walk_record(&walk, record, code_at(record.from), code_at(record.to));
		if (walk.range.from)
			seq_buf_printf(&found, "%llx-%llx ", walk.range.from, walk.range.to);
		if (walk.branch.from)
			seq_buf_printf(&found, "%llx>%llx ", walk.branch.from, walk.branch.to);
	}
	KUNIT_EXPECT_STREQ(test, seq_buf_str(&found), param->expected);
}

/* Under IBT, objtool objects to a constant that points into the middle of a function. */
static unsigned long hidden(unsigned long address)
{
	OPTIMIZER_HIDE_VAR(address);
	return address;
}

/* Two functions of vmlinux, each longer than any offset used here, and one of ours. */
#define CALLER		((unsigned long)pibe_samples_create)
#define CALLEE		((unsigned long)pibe_samples_count)
#define OURS		hidden((unsigned long)walk_finds_what_the_window_proves)
#define AT_CALLER	"vmlinux:pibe_samples_create+"
#define AT_CALLEE	"vmlinux:pibe_samples_count+"
#define AT_OURS		":walk_finds_what_the_window_proves+"

#define NR_SLOTS	PIBE_MAX_PROBES
#define PERIOD		1000

/* Fresh for each test. */
static struct pibe_samples *samples;
static LIST_HEAD(objects);

static int create_samples(struct kunit *test)
{
	samples = pibe_samples_create(NR_SLOTS);
	return samples ? 0 : -ENOMEM;
}

static void destroy_samples(struct kunit *test)
{
	pibe_samples_destroy(samples);
	pibe_objects_unload(&objects, THIS_MODULE);
	pibe_objects_prune(&objects);
}

static void count_window(struct kunit *test, const struct perf_branch_entry *entries, size_t nr)
{
	struct perf_branch_stack *window = kunit_kzalloc(test, struct_size(window, entries, nr),
							 GFP_KERNEL);

	KUNIT_ASSERT_NOT_NULL(test, window);
	window->nr = nr;
	memcpy(window->entries, entries, nr * sizeof(*entries));
	pibe_samples_count(samples, window, PERIOD);
}

/* The records are newest first, as perf has them. */
#define count(test, ...)						\
do {									\
	const struct perf_branch_entry entries[] = { __VA_ARGS__ };	\
									\
	count_window(test, entries, ARRAY_SIZE(entries));		\
} while (0)

/* The sum of the lines that start with @head, and hold @tail. */
static u64 total(const char *head, const char *tail)
{
	struct pibe_edges lines = {};
	struct pibe_edge *line, *next;
	u64 sum = 0;

	pibe_samples_read(samples, &objects, &lines);
	rbtree_postorder_for_each_entry_safe(line, next, &lines.root, node) {
		if (strstarts(line->text, head) && strstr(line->text, tail))
			sum += line->count;
	}
	pibe_edges_clear(&lines);
	return sum;
}

static void windows_add_up(struct kunit *test)
{
	for (int i = 0; i < 3; i++)
		count(test, { CALLEE + 9, CALLER + 6 }, { CALLER + 1, CALLEE });
	pibe_samples_count(samples, NULL, PERIOD);

	KUNIT_EXPECT_EQ(test, total("branch\t" AT_CALLER "0x1/", "\t" AT_CALLEE "0x0/"), 3);
	KUNIT_EXPECT_EQ(test, total("range\t" AT_CALLEE "0x0/", "\t" AT_CALLEE "0x9/"), 3);
	KUNIT_EXPECT_EQ(test, total("branch\t" AT_CALLEE "0x9/", "\t" AT_CALLER "0x6/"), 3);
	KUNIT_EXPECT_EQ(test, total("", ""), 9);
	KUNIT_EXPECT_EQ(test, atomic64_read(&samples->windows), 3);
	KUNIT_EXPECT_EQ(test, atomic64_read(&samples->events), 3 * PERIOD);
	KUNIT_EXPECT_EQ(test, atomic64_read(&samples->empty), 1);
}

#ifndef CONFIG_KVM_AMD_SEV
/* The sampler knows KVM's code by its name alone. */
static noinline void __svm_sev_es_vcpu_run(void)
{
	barrier();
}

static void guests_records_are_left_out(struct kunit *test)
{
	unsigned long vm_exit = hidden((unsigned long)__svm_sev_es_vcpu_run);

	/* A guest may have a call at the very address of one of ours. */
	count(test, { CALLEE + 9, CALLER + 6 }, { vm_exit, CALLEE }, { CALLER + 1, CALLEE });
	count(test, { CALLEE + 9, vm_exit }, { CALLER + 1, CALLEE });

	KUNIT_EXPECT_EQ(test, total("branch\t" AT_CALLEE "0x9/", "\t" AT_CALLER "0x6/"), 1);
	KUNIT_EXPECT_EQ(test, total("", ""), 1);
}
#endif

static void wrong_paths_never_ran(struct kunit *test)
{
	count(test, { CALLEE + 9, CALLER + 6 },
	      { CALLEE + 4, CALLEE + 20, .spec = PERF_BR_SPEC_WRONG_PATH }, { CALLER + 1, CALLEE });

	KUNIT_EXPECT_EQ(test, total("range\t" AT_CALLEE "0x0/", "\t" AT_CALLEE "0x9/"), 1);
	KUNIT_EXPECT_EQ(test, total("", ""), 3);
}

static void no_range_spans_two_functions(struct kunit *test)
{
	unsigned long low = min(CALLER, CALLEE), high = max(CALLER, CALLEE);

	count(test, { high + 1, high + 2 }, { low + 1, low + 2 });
	KUNIT_EXPECT_EQ(test, total("range", ""), 0);
	KUNIT_EXPECT_EQ(test, total("branch", ""), 2);
}

static void other_addresses_take_no_slot(struct kunit *test)
{
	/* The last shares its lower half with kernel text. */
	count(test, { 0, 0 }, { 0x401000, CALLEE }, { CALLER, 0x401000 }, { CALLER, PAGE_OFFSET },
	      { (u32)CALLER, (u32)CALLEE });
	KUNIT_EXPECT_EQ(test, pibe_samples_used(samples), 0);
}

static void count_distinct_branches(struct kunit *test, unsigned long from, unsigned int nr)
{
	for (unsigned int i = 0; i < nr; i++)
		count(test, { from + 1 + i / 16, CALLEE + i % 16 });
}

static void full_table_counts_what_it_drops(struct kunit *test)
{
	count_distinct_branches(test, CALLER, NR_SLOTS + 10);
	count_distinct_branches(test, CALLER, NR_SLOTS + 10);

	KUNIT_EXPECT_EQ(test, pibe_samples_used(samples), NR_SLOTS);
	KUNIT_EXPECT_EQ(test, total("", ""), 2 * NR_SLOTS);
	KUNIT_EXPECT_EQ(test, pibe_samples_dropped(samples), 20);
}

static void kept_lines_are_bounded(struct kunit *test)
{
	count_distinct_branches(test, CALLER, NR_SLOTS);
	pibe_samples_keep(samples, &objects, CALLER, 16);
	count_distinct_branches(test, CALLER + 8, 10);
	pibe_samples_keep(samples, &objects, CALLER, 16);

	KUNIT_EXPECT_EQ(test, total("", ""), NR_SLOTS);
	KUNIT_EXPECT_EQ(test, pibe_samples_dropped(samples), 10);
}

#ifdef MODULE
static void load_as(struct kunit *test, u8 build)
{
	const u8 build_id[BUILD_ID_SIZE_MAX] = { build };

	KUNIT_ASSERT_EQ(test, pibe_objects_load(&objects, THIS_MODULE, "mod", build_id), 0);
}

static void unload(void)
{
	const struct module_memory *text = &THIS_MODULE->mem[MOD_TEXT];

	pibe_samples_keep(samples, &objects, (unsigned long)text->base, text->size);
	pibe_objects_unload(&objects, THIS_MODULE);
}

static void unloaded_module_keeps_its_names(struct kunit *test)
{
	load_as(test, 1);
	count(test, { OURS + 9, CALLER + 6 }, { CALLER + 1, OURS });
	count(test, { CALLER + 1, CALLEE });
	unload();
	KUNIT_EXPECT_EQ(test, pibe_samples_used(samples), 1);

	/* Whatever runs there next is not the module, though kallsyms may name it. */
	count(test, { OURS + 9, CALLER + 6 }, { CALLER + 1, OURS });
	KUNIT_EXPECT_EQ(test, total("", "\tmod" AT_OURS), 3);
	KUNIT_EXPECT_EQ(test, total("branch", "\t[unknown]"), 2);
	KUNIT_EXPECT_EQ(test, total("range", ""), 1);
}

static void only_equal_builds_add_up(struct kunit *test)
{
	static const u8 builds[] = { 1, 2, 1 };

	for (size_t i = 0; i < ARRAY_SIZE(builds); i++) {
		load_as(test, builds[i]);
		count(test, { CALLER + 1, OURS });
		unload();
	}
	KUNIT_EXPECT_EQ(test, total("", "\tmod" AT_OURS), 2);
	KUNIT_EXPECT_EQ(test, total("", "\tmod#2" AT_OURS), 1);
	KUNIT_EXPECT_EQ(test, list_count_nodes(&objects), 2);
}
#endif

/* With a fixed period, every window would fall on the same branch of this loop. */
static void jitter_covers_a_loop_of_one_period(struct kunit *test)
{
	const unsigned int windows = 20000;
	DECLARE_BITMAP(seen, PERIOD) = {};
	u64 events = 0;

	for (unsigned int i = 0; i < windows; i++) {
		u32 period = pibe_jitter(PERIOD, events);

		KUNIT_ASSERT_LE(test, abs((int)period - PERIOD), PERIOD / 16);
		events += period;
		__set_bit(events % PERIOD, seen);
	}
	KUNIT_EXPECT_GT(test, bitmap_weight(seen, PERIOD), PERIOD * 99 / 100);
	KUNIT_EXPECT_LE(test, abs((int)(events / windows) - PERIOD), PERIOD / 200);
}

static struct kunit_case pibe_sampler_cases[] = {
	KUNIT_CASE_PARAM(walk_finds_what_the_window_proves, walk_gen_params),
	KUNIT_CASE(windows_add_up),
#ifndef CONFIG_KVM_AMD_SEV
	KUNIT_CASE(guests_records_are_left_out),
#endif
	KUNIT_CASE(wrong_paths_never_ran),
	KUNIT_CASE(no_range_spans_two_functions),
	KUNIT_CASE(other_addresses_take_no_slot),
	KUNIT_CASE(full_table_counts_what_it_drops),
	KUNIT_CASE(kept_lines_are_bounded),
#ifdef MODULE
	KUNIT_CASE(unloaded_module_keeps_its_names),
	KUNIT_CASE(only_equal_builds_add_up),
#endif
	KUNIT_CASE(jitter_covers_a_loop_of_one_period),
	{}
};

static struct kunit_suite pibe_sampler_suite = {
	.name = "pibe_sampler",
	.test_cases = pibe_sampler_cases,
	.init = create_samples,
	.exit = destroy_samples,
};
kunit_test_suite(pibe_sampler_suite);

MODULE_DESCRIPTION("KUnit tests for PIBE's sampler");
MODULE_IMPORT_NS(EXPORTED_FOR_KUNIT_TESTING);
MODULE_LICENSE("GPL");
