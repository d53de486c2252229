// SPDX-License-Identifier: GPL-2.0
/*
 * Test that the defences are in the text of the running kernel. Boot-time
 * patching rewrites every return and indirect branch, so what objtool saw at
 * build time does not prove that.
 */

#include <err.h>

#include "../kselftest_harness.h"
#include "files.h"
#include "text.h"
#include "thunks.h"

#define MAX_REPORTS	10
#define RSP		4

static const char *const exempt_symbols[] = {
#define PIBE_EXEMPT(symbol, ...) symbol,
#define PIBE_EXEMPT_LABEL(symbol) symbol,
#include "../../../../arch/x86/pibe/exemptions.h"
};

/* What the kernel was built to have. A boot option that turns it off fails the tests. */
static bool want_retpoline, want_return_retpoline, want_lvi;
/* Call depth tracking counts returns only, and does so before PIBE's thunk. */
static bool call_depth;
/* IBT is on, and does not see the RET of a retpoline. */
static bool want_endbr_check;

static struct branches branches;

static bool is_listed(const char *name, const char *const *list, size_t nr)
{
	while (nr--) {
		if (!strcmp(name, list[nr]))
			return true;
	}
	return false;
}

static bool is_exempt(unsigned long addr)
{
	const struct symbol *symbol = symbol_at(addr);

	/* One address can have several names. */
	for (unsigned long start = symbol->addr; symbol && symbol->addr == start;
	     symbol = previous_symbol(symbol)) {
		if (!symbol->module &&
		    is_listed(symbol->name, exempt_symbols, ARRAY_SIZE(exempt_symbols)))
			return true;
	}
	return false;
}

/* What a sweep of the text found. */
struct findings {
	unsigned long checked, faults;
};

static void report(struct findings *findings, unsigned long addr, const char *fault)
{
	if (findings->faults++ < MAX_REPORTS)
		ksft_print_msg("%s: %s\n", describe_address(addr), fault);
}

static void sweep(struct __test_metadata *_metadata,
		  void (*check)(const struct instruction *insn, struct findings *findings))
{
	struct findings findings = {};

	for (size_t i = 0; i < branches.nr; i++)
		check(&branches.list[i], &findings);
	ksft_print_msg("%lu faults in %lu branches\n", findings.faults, findings.checked);
	EXPECT_LT(0, findings.checked);
	EXPECT_EQ(0, findings.faults);
}

static void check_unless_excused(const struct instruction *insn, struct findings *findings,
				 bool faulty, const char *fault)
{
	findings->checked++;
	if (faulty && !in_thunks(insn->addr) && !is_exempt(insn->addr))
		report(findings, insn->addr, fault);
}

static void check_decodes(const struct instruction *insn, struct findings *findings)
{
	check_unless_excused(insn, findings, insn->flow == FLOW_INVALID, "not an instruction");
}

static void check_return(const struct instruction *insn, struct findings *findings)
{
	check_unless_excused(insn, findings, insn->flow == FLOW_RETURN, "bare return");
}

static void check_indirect(const struct instruction *insn, struct findings *findings)
{
	check_unless_excused(insn, findings,
			     insn->flow == FLOW_INDIRECT_CALL || insn->flow == FLOW_INDIRECT_JUMP,
			     "bare indirect branch");
}

/* A disassembly that is out of step with the instructions could miss a bare branch. */
TEST(all_text_decodes)
{
	sweep(_metadata, check_decodes);
}

TEST(no_bare_return)
{
	if (!want_return_retpoline && !want_lvi)
		SKIP(return, "no defence for returns is configured");
	sweep(_metadata, check_return);
}

TEST(no_bare_indirect_branch)
{
	if (!want_retpoline)
		SKIP(return, "retpolines are not configured");
	sweep(_metadata, check_indirect);
}

static const char *missing_defence(const struct entry *entry)
{
	struct protection found = protection_from(entry);
	bool is_indirect = entry->operand != RETURN_ADDRESS;
	/* Sites that enter at a private return have balanced the call depth themselves. */
	bool is_uncounted = call_depth && (is_indirect || entry->sites == SITES_PRIVATE);

	if ((is_indirect || want_return_retpoline) && !found.trapped)
		return "its thunk sets no speculation trap";
	if (want_lvi && !found.fenced)
		return "its thunk has no fence before it leaves";
	if (!is_uncounted && !found.stock)
		return "its thunk bypasses the CPU's own";
	if (is_indirect && want_endbr_check && !found.checks_endbr)
		return "its thunk does not check that the target is an ENDBR";
	if (!found.stops_straight_line)
		return "its thunk has an exit that no INT3 follows";
	return NULL;
}

static bool enters_thunk(const struct instruction *insn)
{
	return insn->dest && in_thunks(insn->dest) && !in_thunks(insn->addr);
}

static bool may_enter(const struct instruction *site)
{
	const struct entry *entry = entry_at(site->dest);

	if (!entry || entry->sites == SITES_NONE)
		return false;
	if (entry->sites == SITES_PRIVATE)
		return call_depth && is_exempt(site->addr);
	if (entry->sites == SITES_CALL_DEPTH)
		return call_depth;
	/* After a jump, the bare RET of an untraining sequence would be the site's return. */
	return entry->kind != ENTRY_UNTRAINING || site->flow == FLOW_CALL;
}

static void check_entry(const struct instruction *insn, struct findings *findings)
{
	if (!enters_thunk(insn))
		return;
	findings->checked++;
	if (!may_enter(insn))
		report(findings, insn->addr, "it goes into a thunk where no site may enter");
}

static void check_site(const struct instruction *insn, struct findings *findings, bool indirect)
{
	/* Many sites share a few entries, so remember the verdict on each entry. */
	static struct verdict {
		const struct entry *entry;
		const char *fault;
	} verdicts[251];
	struct verdict *known = &verdicts[insn->dest % ARRAY_SIZE(verdicts)];
	const struct entry *entry = enters_thunk(insn) ? entry_at(insn->dest) : NULL;

	if (!entry || entry->kind == ENTRY_UNTRAINING ||
	    indirect != (entry->operand != RETURN_ADDRESS))
		return;
	if (known->entry != entry)
		*known = (struct verdict){ entry, missing_defence(entry) };
	findings->checked++;
	if (known->fault)
		report(findings, insn->addr, known->fault);
}

static void check_return_site(const struct instruction *insn, struct findings *findings)
{
	check_site(insn, findings, false);
}

static void check_indirect_site(const struct instruction *insn, struct findings *findings)
{
	check_site(insn, findings, true);
}

TEST(every_site_enters_a_thunk_at_an_entry)
{
	sweep(_metadata, check_entry);
}

TEST(every_return_gets_every_defence)
{
	if (!want_return_retpoline && !want_lvi)
		SKIP(return, "no defence for returns is configured");
	sweep(_metadata, check_return_site);
}

TEST(every_indirect_branch_gets_every_defence)
{
	if (!want_retpoline)
		SKIP(return, "retpolines are not configured");
	sweep(_metadata, check_indirect_site);
}

static bool is_in_use(const struct entry *entry)
{
	/* Nothing branches through %rsp, so its recorder is a mere trap. */
	return entry->sites == SITES_LINKED || (entry->sites == SITES_CALL_DEPTH && call_depth) ||
	       (entry->sites == SITES_LEARNED && entry->operand != RSP);
}

/* A module or a JIT may yet use a register that no site uses now. */
TEST(every_register_has_a_whole_thunk)
{
	if (!want_retpoline)
		SKIP(return, "retpolines are not configured");

	for (const struct entry *entry = entries; entry < entries + nr_entries; entry++) {
		const char *fault;

		if (entry->operand == RETURN_ADDRESS || !is_in_use(entry))
			continue;
		fault = missing_defence(entry);
		ASSERT_EQ(NULL, fault) TH_LOG("%s: %s", describe_address(entry->addr), fault);
	}
}

/* The stock thunks have no fence, so a checker that passes one is broken. */
TEST(stock_thunk_alone_would_not_pass)
{
	struct protection found = protection_from(entry_at(symbol_address("__x86_return_thunk")));

	EXPECT_FALSE(found.trapped);
	EXPECT_FALSE(found.fenced);
}

TEST(wrong_entries_would_not_pass)
{
	struct instruction site = { .addr = symbol_address("schedule"), .flow = FLOW_JUMP };
	static const char *const closed[] = {
		"pibe_thunk_exit", "pibe_private_return", "srso_alias_untrain_ret",
		"pibe_endbr_thunk_array",
	};

	for (size_t i = 0; i < ARRAY_SIZE(closed); i++) {
		site.dest = symbol_address(closed[i]);
		EXPECT_FALSE(may_enter(&site)) TH_LOG("%s", closed[i]);
	}
	site.dest = symbol_address("__x86_indirect_thunk_r11");
	EXPECT_TRUE(may_enter(&site));
	site.dest++;
	EXPECT_FALSE(may_enter(&site));
}

/* Write a thunk for %rax over this process's copy of the text, and follow it. */
static struct protection follow_written(const char *code, size_t size)
{
	const struct entry *entry = entry_at(symbol_address("__x86_indirect_thunk_rax"));

	memcpy(bytes_at(entry->addr), code, size);
	return protection_from(entry);
}

#define written(code) follow_written(code, sizeof(code) - 1)

/* push %rcx; mov %REG, %rcx; mov (%rcx), %ecx; lea -ENDBR64(%rcx), %ecx; jrcxz; ...; pop %rcx */
#define CHECK(modrm, on_mismatch) \
	"\x51\x48\x89" modrm "\x8b\x09\x8d\x89\x0d\xf0\xe1\x05\xe3\x02" on_mismatch "\x59"
/* call 1f; ...; 1: mov %REG, (%rsp) */
#define TRAP(after_call, modrm)	"\xe8\x01\x00\x00\x00" after_call "\x48\x89" modrm "\x24"
#define SOUND_TRAP		TRAP("\xcc", "\x04")
#define FENCE			"\x48\xc1\x24\x24\x00\x0f\xae\xe8"
#define RETURN			"\xc3\xcc"

TEST(flawed_thunks_would_not_pass)
{
	struct protection sound = written(CHECK("\xc1", "\x0f\x0b") SOUND_TRAP FENCE RETURN);

	EXPECT_TRUE(sound.trapped && sound.fenced);
	EXPECT_TRUE(sound.checks_endbr && sound.stops_straight_line);

	EXPECT_FALSE(written(TRAP("\x90", "\x04") FENCE RETURN).trapped);
	EXPECT_FALSE(written(TRAP("\xcc", "\x0c") FENCE RETURN).trapped);
	EXPECT_FALSE(written(SOUND_TRAP "\x0f\xae\xe8" RETURN).fenced);
	EXPECT_FALSE(written(SOUND_TRAP FENCE "\xc3\x90").stops_straight_line);
	EXPECT_FALSE(written(SOUND_TRAP "\xeb\x01\x90" FENCE RETURN).stops_straight_line);
	EXPECT_FALSE(written(SOUND_TRAP FENCE RETURN).checks_endbr);
	EXPECT_FALSE(written(CHECK("\xd1", "\x0f\x0b") SOUND_TRAP FENCE RETURN).checks_endbr);
	EXPECT_FALSE(written(CHECK("\xc1", "\x66\x90") SOUND_TRAP FENCE RETURN).checks_endbr);
}

static bool is_configured(const char *defence)
{
	const char *value = status_value(defence);

	if (!value)
		errx(KSFT_FAIL, "status does not mention %s", defence);
	return !strstr(value, "not configured");
}

/* The value is "none", "THUNK" or "THUNK, then THUNK". */
static unsigned long find_stock_thunk(void)
{
	char *names = strdupa(status_value("return-thunk"));

	for (char *name = strtok(names, ", "); name; name = strtok(NULL, ", ")) {
		if (!strcmp(name, "none") || !strcmp(name, "then") || strstr(name, "pibe_") == name)
			continue;
		if (!symbol_address(name))
			errx(KSFT_FAIL, "status names the unknown thunk %s", name);
		return symbol_address(name);
	}
	return 0;
}

int main(int argc, char **argv)
{
	unsigned long stock;

	require_file(PIBE_DIR "status", "CONFIG_PIBE_HARDEN");
	require_file("/proc/kcore", "CONFIG_PROC_KCORE");
	require_file("/proc/kallsyms", "CONFIG_KALLSYMS");
	if (!status_value("return-thunk"))
		ksft_exit_skip("needs CONFIG_PIBE_HARDEN\n");

	want_retpoline = is_configured("retpoline");
	want_return_retpoline = is_configured("return-retpoline");
	want_lvi = is_configured("lvi");
	want_endbr_check = !strcmp(status_value("endbr-check") ?: "off", "on");

	freeze_text();
	load_text();
	branches = find_branches();
	stock = find_stock_thunk();
	call_depth = stock && stock == symbol_address("call_depth_return_thunk");
	find_thunks(stock);
	return test_harness_run(argc, argv);
}
