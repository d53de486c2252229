// SPDX-License-Identifier: GPL-2.0
/*
 * Test that every switch in the running text is guarded, and stands only where
 * a switch is allowed. The stubs are written at boot, so no check at build time
 * has seen them.
 */

#include <err.h>
#include <fnmatch.h>
#include <stdint.h>

#include "../kselftest_harness.h"
#include "files.h"
#include "stubs.h"
#include "text.h"
#include "thunks.h"

#define INT3		0xcc
#define CALL_SIZE	5
/* What a static call becomes when it has no target, or one that returns 0. */
#define NOP5		"\x0f\x1f\x44\x00\x00"
#define XOR5_EAX	"\x2e\x2e\x2e\x31\xc0"

static const char *const never_switched[] = {
#define PIBE_NEVER_SWITCHED(pattern) pattern,
#include THUNK_LIST
	NULL
};

static const char *const register_savers[] = {
#define PIBE_SAVES_REGISTERS(pattern) pattern,
#include THUNK_LIST
	NULL
};

static unsigned long stubs_start, stubs_end, return_thunk;
/* Every branch in the text, and those of them that lead into a stub. */
static struct branches branches, sites;
/*
 * The branches among the stubs at which JumpSwitches learn what a planned
 * switch misses.
 */
static struct branches sites_behind;

/* In the order of their addresses, up to the first faulty one. */
static struct live_stub {
	unsigned long start, end;
	int operand;
	unsigned long *targets;
	size_t nr_arms;
	bool assumes_c;
} *stubs;
static size_t nr_stubs;
static struct stub last_read;

static struct branches empty_list(void)
{
	struct branches list = { calloc(branches.nr, sizeof(*list.list)) };

	if (!list.list)
		err(KSFT_FAIL, "calloc");
	return list;
}

static void read_live_stubs(void)
{
	struct stub *stub = &last_read;

	sites_behind = empty_list();
	for (stub->end = stubs_start; stub->end < stubs_end;) {
		struct instruction first;
		unsigned long *targets;

		if (*bytes_at(stub->end) == INT3) {
			stub->end++;
			continue;
		}
		first = decode(stub->end);
		if (first.flow == FLOW_JUMP || first.flow == FLOW_CALL) {
			sites_behind.list[sites_behind.nr++] = first;
			stub->end += first.len;
			continue;
		}

		read_stub(stub, stub->end, return_thunk);
		if (stub->fault)
			return;

		stubs = reallocarray(stubs, nr_stubs + 1, sizeof(*stubs));
		targets = calloc(stub->nr_arms, sizeof(*targets));
		if (!stubs || !targets)
			err(KSFT_FAIL, "reading the stubs");
		memcpy(targets, stub->targets, stub->nr_arms * sizeof(*targets));
		stubs[nr_stubs++] = (struct live_stub){
			stub->start, stub->end, stub->operand, targets, stub->nr_arms,
			stub->assumes_c
		};
	}
}

static int compare_to_start(const void *key, const void *element)
{
	unsigned long addr = *(const unsigned long *)key;
	const struct live_stub *stub = element;

	return (addr > stub->start) - (addr < stub->start);
}

static const struct live_stub *stub_at(unsigned long addr)
{
	return bsearch(&addr, stubs, nr_stubs, sizeof(*stubs), compare_to_start);
}

static bool in_stubs(unsigned long addr)
{
	return addr >= stubs_start && addr < stubs_end;
}

static void find_sites(void)
{
	sites = empty_list();
	for (size_t i = 0; i < branches.nr; i++) {
		if (in_stubs(branches.list[i].dest) && !in_stubs(branches.list[i].addr))
			sites.list[sites.nr++] = branches.list[i];
	}
	for (size_t i = 0; i < sites_behind.nr; i++) {
		if (in_stubs(sites_behind.list[i].dest))
			sites.list[sites.nr++] = sites_behind.list[i];
	}
}

static bool is_in_one_of(const char *const *patterns, unsigned long addr)
{
	const struct symbol *symbol = symbol_at(addr);

	/* One address can have several names. */
	for (unsigned long start = symbol->addr; symbol && symbol->addr == start;
	     symbol = previous_symbol(symbol)) {
		for (size_t i = 0; patterns[i]; i++) {
			if (!fnmatch(patterns[i], symbol->name, 0))
				return true;
		}
	}
	return false;
}

static bool may_be_switched(unsigned long addr)
{
	return !is_in_one_of(never_switched, addr) && !in_thunks(addr);
}

static int compare_to_end(const void *key, const void *element)
{
	unsigned long addr = *(const unsigned long *)key;
	const struct instruction *insn = element;

	return (addr > insn->addr + insn->len) - (addr < insn->addr + insn->len);
}

static bool follows_call(unsigned long addr)
{
	const struct instruction *branch = bsearch(&addr, branches.list, branches.nr,
						   sizeof(*branch), compare_to_end);
	struct instruction insn = decode(addr - CALL_SIZE);

	if (branch)
		return branch->flow == FLOW_CALL || branch->flow == FLOW_INDIRECT_CALL;
	return instruction_is(&insn, NOP5) || instruction_is(&insn, XOR5_EAX);
}

static bool starts_function(unsigned long addr)
{
	return bytes_at(addr) && symbol_at(addr)->addr == addr;
}

TEST(every_stub_is_guarded_and_falls_back_to_its_thunk)
{
	ASSERT_EQ(NULL, last_read.fault)
		TH_LOG("%s: %s", describe_address(last_read.fault_at), last_read.fault);
	ASSERT_LE(last_read.end, stubs_end);

	for (size_t i = 0; i < sites_behind.nr; i++) {
		const struct instruction *site = &sites_behind.list[i];
		const struct live_stub *planned = stub_at(site->addr + site->len + 1);
		const struct live_stub *learned = stub_at(site->dest);

		EXPECT_EQ(INT3, *bytes_at(site->addr + site->len));
		ASSERT_NE(NULL, planned) TH_LOG("%s", describe_address(site->addr));
		EXPECT_EQ(planned->operand, learned ? learned->operand : recorded_operand(site->dest))
			TH_LOG("%s", describe_address(site->addr));
	}
}

TEST(every_target_is_a_return_address_or_a_function)
{
	size_t nr_arms = 0;

	for (const struct live_stub *stub = stubs; stub < stubs + nr_stubs; stub++) {
		for (size_t i = 0; i < stub->nr_arms; i++, nr_arms++) {
			unsigned long target = stub->targets[i];

			EXPECT_TRUE(stub->operand == RETURN_ADDRESS ? follows_call(target) :
								      starts_function(target))
				TH_LOG("%s", describe_address(target));
		}
	}
	ksft_print_msg("%zu arms in %zu stubs\n", nr_arms, nr_stubs);
}

TEST(every_site_enters_a_stub_at_its_start)
{
	for (const struct instruction *site = sites.list; site < sites.list + sites.nr; site++) {
		const struct live_stub *stub = stub_at(site->dest);

		ASSERT_NE(NULL, stub) TH_LOG("%s", describe_address(site->addr));
		EXPECT_TRUE(stub->operand != RETURN_ADDRESS || site->flow == FLOW_JUMP)
			TH_LOG("%s is no return", describe_address(site->addr));
	}
}

TEST(no_mitigation_is_switched)
{
	for (const struct instruction *site = sites.list; site < sites.list + sites.nr; site++) {
		const struct live_stub *stub = stub_at(site->dest);

		if (stub && stub->operand != RETURN_ADDRESS)
			continue;
		EXPECT_TRUE(may_be_switched(site->addr))
			TH_LOG("%s", describe_address(site->addr));
	}
}

TEST(register_savers_keep_and_guard_every_register)
{
	size_t nr_returns = 0;

	for (const struct instruction *site = sites.list; site < sites.list + sites.nr; site++) {
		const struct live_stub *stub = stub_at(site->dest);

		if (!stub || !is_in_one_of(register_savers, site->addr))
			continue;
		nr_returns++;
		EXPECT_FALSE(stub->assumes_c)
			TH_LOG("%s", describe_address(site->addr));
	}
	ksft_print_msg("%zu returns of register savers are switched\n", nr_returns);
}

/* The value is "on (N sites)" or "off (REASON)". */
static unsigned long reported_sites(const char *key)
{
	const char *value = status_value(key);

	if (!value)
		errx(KSFT_FAIL, "status does not mention %s", key);
	return strstr(value, "on (") == value ? strtoul(value + strlen("on ("), NULL, 10) : 0;
}

TEST(status_counts_the_sites)
{
	const char *totals = status_value("jumpswitch-learned");
	unsigned long learned = totals ? strtoul(totals, NULL, 10) : 0;
	unsigned long returns = 0, calls = 0;

	for (const struct instruction *site = sites.list; site < sites.list + sites.nr; site++) {
		const struct live_stub *stub = stub_at(site->dest);

		if (stub && !stub->nr_arms)
			continue;
		if (stub && stub->operand == RETURN_ADDRESS)
			returns++;
		else
			calls++;
	}
	ksft_print_msg("%lu returns and %lu calls are switched\n", returns, calls);
	EXPECT_LE(reported_sites("return-switches"), returns);
	EXPECT_LE(reported_sites("call-switches"), calls);
	EXPECT_EQ(reported_sites("return-switches") + reported_sites("call-switches") + learned,
		  returns + calls);
}

static size_t recorded_between(const char *first, const char *last)
{
	unsigned long start = symbol_address(first), end = symbol_address(last);
	size_t count = 0;

	for (size_t i = 0; i < branches.nr; i++) {
		if (branches.list[i].addr >= start && branches.list[i].addr < end)
			count += recorded_operand(branches.list[i].dest) != NO_OPERAND;
	}
	return count;
}

/* Entry code must not be patched live, as it handles the INT3 that patching plants. */
TEST(nothing_is_learned_in_entry_code)
{
	EXPECT_EQ(0, recorded_between("__entry_text_start", "__entry_text_end"));
	EXPECT_EQ(0, recorded_between("__noinstr_text_start", "__noinstr_text_end"));
}

/* A switch leaves an entry on the return stack buffer, which no later return may use. */
TEST(returns_are_switched_only_beside_a_return_retpoline)
{
	bool switched = false;

	for (size_t i = 0; i < nr_stubs; i++)
		switched |= stubs[i].operand == RETURN_ADDRESS;
	EXPECT_TRUE(!switched || protection_from(entry_at(return_thunk)).trapped);
}

TEST(wrong_places_would_not_pass)
{
	unsigned long function = symbol_address("schedule");

	EXPECT_TRUE(may_be_switched(function));
	EXPECT_FALSE(may_be_switched(symbol_address("clear_bhb_loop") + 1));
	EXPECT_FALSE(may_be_switched(symbol_address("pibe_return_thunk")));
	EXPECT_FALSE(is_in_one_of(register_savers, function));
	EXPECT_TRUE(is_in_one_of(register_savers, symbol_address("__get_user_8") + 1));
	EXPECT_TRUE(starts_function(function));
	EXPECT_FALSE(starts_function(function + 1));
	EXPECT_FALSE(follows_call(symbol_address("pibe_fenced_return")));
}

/* The rest writes stubs over the copy of the text, to show that read_stub() can fail. */

enum flaw {
	NO_FLAW, NARROW_COMPARE, OTHER_OPERAND, ORDER_TEST, MISS_INTO_GUARD, MISSING_MOVE,
	NARROW_MOVE, MOVE_IF_EQUAL, UNPOISONED_SOURCE, MAPPED_POISON, KEPT_RETURN_ADDRESS,
	OTHER_TARGET, SPLIT_INTO_ARM, OTHER_THUNK, BARE_RETURN, LIVE_R11, OTHER_SCRATCH,
	UNTRAPPED_HIT, UNTRAPPED_MISS,
};

enum { DX = 2, R10 = 10, R11 };

/* The kinds of stub. Those that may change %r11 take the poison from there. */
static const struct form {
	int operand;
	bool through_r11;
} forms[] = {
	{ RETURN_ADDRESS, false }, { RETURN_ADDRESS, true }, { R10, false }, { R11, true },
};

static unsigned long cursor;

static void put_bytes(const void *bytes, size_t size)
{
	memcpy(bytes_at(cursor), bytes, size);
	cursor += size;
}

#define put(...) \
	put_bytes((unsigned char []){ __VA_ARGS__ }, sizeof((unsigned char []){ __VA_ARGS__ }))

static void put_32(int32_t value)
{
	put_bytes(&value, sizeof(value));
}

static void put_relative(unsigned long dest)
{
	put_32(dest - (cursor + sizeof(int32_t)));
}

static void put_jump(unsigned long dest, bool trapped)
{
	put(0xe9);
	put_relative(dest);
	put(trapped ? INT3 : 0x90);
}

static void put_guard(const struct form *form, unsigned long poison, enum flaw flaw)
{
	static const int after_return[] = { 0, 2, 3, 4, 5, 12, 13, 14, 15, -1 };
	static const int after_call[] = { 1, 2, 6, 7, 8, 9, -1 };
	const int *reg = form->operand == RETURN_ADDRESS ? after_return : after_call;
	int source = DX;

	if (form->through_r11 || flaw == LIVE_R11 || flaw == OTHER_SCRATCH) {
		source = flaw == OTHER_SCRATCH ? R10 : R11;
		put(0x49, 0xc7, 0xc0 | (source & 7));
		put_32(*(unsigned long *)bytes_at(poison));
	} else {
		put(0x48, 0x0f, 0x45, 0x15);
		put_relative(poison);
	}

	for (; *reg >= 0; reg++) {
		enum flaw here = reg[1] < 0 ? flaw : NO_FLAW;
		int from = here == UNPOISONED_SOURCE ? R10 : source;

		if (here != MISSING_MOVE)
			put((here == NARROW_MOVE ? 0x40 : 0x48) | *reg >> 3 << 2 | from >> 3, 0x0f,
			    here == MOVE_IF_EQUAL ? 0x44 : 0x45, 0xc0 | (*reg & 7) << 3 | (from & 7));
	}
}

static void put_arm(const struct form *form, unsigned long target, unsigned long poison,
		    enum flaw flaw)
{
	bool is_return = form->operand == RETURN_ADDRESS;
	unsigned long guard;

	put((flaw == NARROW_COMPARE ? 0x40 : 0x48) | !is_return, 0x81);
	if (flaw == OTHER_OPERAND)
		put(0xf8);
	else if (is_return)
		put(0x3c, 0x24);
	else
		put(0xf8 | (form->operand & 7));
	put_32(target);
	put(flaw == ORDER_TEST ? 0x77 : 0x75, 0);

	guard = cursor;
	put_guard(form, poison, flaw);
	if (is_return && flaw != KEPT_RETURN_ADDRESS)
		put(0x48, 0x8d, 0x64, 0x24, 0x08);
	put_jump(target + (flaw == OTHER_TARGET), flaw != UNTRAPPED_HIT);
	if (flaw != MISS_INTO_GUARD)
		*bytes_at(guard - 1) = cursor - guard;
}

/* A tree of three arms, with the flaw in its last. Returns where it starts. */
static unsigned long put_stub(const struct form *form, enum flaw flaw)
{
	unsigned long thunk = symbol_address(form->operand == R10 ? "__x86_indirect_thunk_r10" :
								    "__x86_indirect_thunk_r11");
	unsigned long poison = symbol_address("_stext"), target = symbol_address("schedule");
	unsigned long start, split;

	if (form->operand == RETURN_ADDRESS)
		thunk = return_thunk;

	cursor = poison;
	put_bytes(&(unsigned long){ flaw == MAPPED_POISON ? target : POISON }, sizeof(long));
	start = cursor;

	put_arm(form, target + 16, poison, NO_FLAW);
	put(0x72, 0);
	split = cursor;
	put_arm(form, target + 32, poison, NO_FLAW);
	put_jump(thunk, true);
	*bytes_at(split - 1) = cursor - split + (flaw == SPLIT_INTO_ARM ? 10 : 0);

	put_arm(form, target, poison, flaw);
	if (flaw == BARE_RETURN)
		put(0xc3);
	else
		put_jump(flaw == OTHER_THUNK ? symbol_address("__x86_indirect_thunk_rcx") : thunk,
			 flaw != UNTRAPPED_MISS);
	return start;
}

FIXTURE(written_stub) {};
FIXTURE_SETUP(written_stub) {}
FIXTURE_TEARDOWN(written_stub) {}

FIXTURE_VARIANT(written_stub) {
	enum flaw flaw;
	const char *fault;
};

FIXTURE_VARIANT_ADD(written_stub, no_flaw) {
	NO_FLAW, "nothing"
};

FIXTURE_VARIANT_ADD(written_stub, narrow_compare) {
	NARROW_COMPARE, "64-bit compare"
};

FIXTURE_VARIANT_ADD(written_stub, other_operand) {
	OTHER_OPERAND, "different operands"
};

FIXTURE_VARIANT_ADD(written_stub, order_test) {
	ORDER_TEST, "equality"
};

FIXTURE_VARIANT_ADD(written_stub, miss_into_guard) {
	MISS_INTO_GUARD, "end of its arm"
};

FIXTURE_VARIANT_ADD(written_stub, missing_move) {
	MISSING_MOVE, "unpoisoned"
};

FIXTURE_VARIANT_ADD(written_stub, narrow_move) {
	NARROW_MOVE, "unpoisoned"
};

FIXTURE_VARIANT_ADD(written_stub, move_if_equal) {
	MOVE_IF_EQUAL, "unpoisoned"
};

FIXTURE_VARIANT_ADD(written_stub, unpoisoned_source) {
	UNPOISONED_SOURCE, "unpoisoned"
};

FIXTURE_VARIANT_ADD(written_stub, mapped_poison) {
	MAPPED_POISON, "poison"
};

FIXTURE_VARIANT_ADD(written_stub, kept_return_address) {
	KEPT_RETURN_ADDRESS, "drop the return address"
};

FIXTURE_VARIANT_ADD(written_stub, other_target) {
	OTHER_TARGET, "what it compared"
};

FIXTURE_VARIANT_ADD(written_stub, split_into_arm) {
	SPLIT_INTO_ARM, "start of a search"
};

FIXTURE_VARIANT_ADD(written_stub, other_thunk) {
	OTHER_THUNK, "its thunk"
};

FIXTURE_VARIANT_ADD(written_stub, bare_return) {
	BARE_RETURN, "64-bit compare"
};

FIXTURE_VARIANT_ADD(written_stub, live_r11) {
	LIVE_R11, "may be live"
};

FIXTURE_VARIANT_ADD(written_stub, other_scratch) {
	OTHER_SCRATCH, "unpoisoned"
};

FIXTURE_VARIANT_ADD(written_stub, untrapped_hit) {
	UNTRAPPED_HIT, "no trap"
};

FIXTURE_VARIANT_ADD(written_stub, untrapped_miss) {
	UNTRAPPED_MISS, "no trap"
};

static bool can_have(const struct form *form, enum flaw flaw)
{
	if (flaw == KEPT_RETURN_ADDRESS)
		return form->operand == RETURN_ADDRESS;
	return flaw != LIVE_R11 || form->operand == R10;
}

TEST_F(written_stub, is_judged_rightly)
{
	for (const struct form *form = forms; form < forms + ARRAY_SIZE(forms); form++) {
		struct stub stub;
		const char *fault;

		if (!can_have(form, variant->flaw))
			continue;
		read_stub(&stub, put_stub(form, variant->flaw), return_thunk);
		fault = stub.fault ?: "nothing";
		EXPECT_NE(NULL, strstr(fault, variant->fault)) TH_LOG("found: %s", fault);
		EXPECT_TRUE(stub.fault || stub.assumes_c);
	}
}

/* The value is "none", "THUNK" or "THUNK, then THUNK". */
static unsigned long find_return_thunk(void)
{
	const char *first = strtok(strdupa(status_value("return-thunk")), ",");

	return symbol_address(strcmp(first, "none") ? first : "__x86_return_thunk");
}

int main(int argc, char **argv)
{
	require_file(PIBE_DIR "status", "CONFIG_PIBE_HARDEN");
	require_file("/proc/kcore", "CONFIG_PROC_KCORE");
	require_file("/proc/kallsyms", "CONFIG_KALLSYMS");
	if (!status_value("return-thunk"))
		ksft_exit_skip("needs CONFIG_PIBE_HARDEN\n");

	freeze_text();
	load_text();
	find_thunks(0);
	branches = find_branches();
	return_thunk = find_return_thunk();
	stubs_start = symbol_address("__pibe_switches_start");
	stubs_end = symbol_address("__pibe_switches_end");
	if (!entry_at(return_thunk) || !stubs_start || !stubs_end)
		errx(KSFT_FAIL, "/proc/kallsyms does not say where the thunk and the stubs are");

	read_live_stubs();
	find_sites();
	return test_harness_run(argc, argv);
}
