// SPDX-License-Identifier: GPL-2.0
/* Test how the sampler classifies and names each part of the running kernel's text. */

#include <fnmatch.h>
#include <limits.h>

#include "../kselftest_harness.h"
#include "files.h"
#include "samples.h"
#include "text.h"

#define for_each_symbol(symbol) \
	for (const struct symbol *symbol = symbol_at(ULONG_MAX); symbol; \
	     symbol = previous_symbol(symbol))

static unsigned long caller, callee;

static bool is_thunk(const struct symbol *symbol)
{
	static const char *const globs[] = {
		"__x86_indirect_*", "*_return_thunk", "srso_*safe_ret", "pibe_fenced_return",
		"pibe_private_return", "__SCT__*",
	};

	for (size_t i = 0; i < ARRAY_SIZE(globs); i++) {
		if (!fnmatch(globs[i], symbol->name, 0))
			return bytes_at(symbol->addr) && strncmp(symbol->name, "__pfx_", 6);
	}
	return false;
}

/* Ordinary functions lie at lower addresses than the thunks. */
static bool is_function(unsigned long addr)
{
	static unsigned long start, end;

	if (!start) {
		start = symbol_address("_stext");
		end = symbol_address("__softirqentry_text_end");
	}
	return addr >= start && addr < end;
}

static void replay_through(unsigned long thunk)
{
	replay({ caller + 1, thunk }, { thunk, callee });
}

static void expect_only_calls(struct __test_metadata *_metadata, unsigned long calls)
{
	EXPECT_EQ(calls, sampled("branch\tvmlinux:do_exit+0x1/*\tvmlinux:schedule+0x0/*").count);
	EXPECT_EQ(1, sampled("*").lines)
		TH_LOG("%s", read_file(PIBE_DIR "samples"));
}

FIXTURE(text) {};

FIXTURE_SETUP(text)
{
	start_replay("");
}

FIXTURE_TEARDOWN(text)
{
	stop_replay();
}

TEST_F(text, branches_pass_through_thunks_and_trampolines)
{
	unsigned long thunks = 0, in_modules = 0;

	for_each_symbol(symbol) {
		if (is_thunk(symbol) && !is_function(symbol->addr)) {
			replay_through(symbol->addr);
			thunks++;
			in_modules += !!symbol->module;
		}
	}
	EXPECT_LT(0, in_modules);
	EXPECT_LT(in_modules, thunks);
	expect_only_calls(_metadata, thunks);
}

TEST_F(text, branches_pass_through_switches)
{
	unsigned long start = symbol_address("__pibe_switches_start");
	unsigned long end = symbol_address("__pibe_switches_end");

	if (start == end)
		SKIP(return, "needs CONFIG_PIBE_SWITCH");

	replay_through(start);
	replay_through(end - 1);
	expect_only_calls(_metadata, 2);
}

TEST_F(text, nothing_ends_in_entry_text)
{
	unsigned long entry = symbol_address("entry_SYSCALL_64");

	replay({ caller + 1, callee }, { callee + 9, symbol_address("asm_exc_page_fault") },
	       { caller, entry }, { entry + 9, caller });
	expect_only_calls(_metadata, 1);
}

/* Call depth tracking aims calls at a function's padding; the sampler must undo that. */
TEST_F(text, direct_calls_arrive_at_entries)
{
	unsigned long calls = 0;

	for (unsigned long addr = caller; symbol_at(addr)->addr == caller;) {
		struct instruction insn = decode(addr);

		if (insn.flow == FLOW_CALL && is_function(insn.dest)) {
			replay({ addr, insn.dest });
			calls++;
		}
		addr += insn.len;
	}
	ASSERT_LT(0, calls);
	EXPECT_EQ(calls, sampled("branch\t*\tvmlinux:*+0x0/*").count);
	EXPECT_EQ(0, sampled("*__pfx_*").count);
}

/* If two functions had one name, their samples would be added up in one line. */
TEST_F_TIMEOUT(text, every_function_has_a_name_of_its_own, 300)
{
	unsigned long functions = 0, last = 0;
	struct matches found;

	for_each_symbol(symbol) {
		if (is_function(symbol->addr) && symbol->addr != last &&
		    strncmp(symbol->name, "__pfx_", 6) && strncmp(symbol->name, "__cfi_", 6)) {
			replay({ caller + 1, symbol->addr });
			last = symbol->addr;
			functions++;
		}
	}
	found = sampled("branch\t*\tvmlinux:*+0x0/*");
	EXPECT_LT(1000, found.lines);
	EXPECT_EQ(found.lines, found.count);
	EXPECT_EQ(functions, found.count + atol(status_value("sampler-dropped")));
}

int main(int argc, char **argv)
{
	int result;

	require_replay();
	require_file("/proc/kcore", "CONFIG_PROC_KCORE");

	insert_module("pibe_selftest", "");
	load_text();
	caller = symbol_address("do_exit");
	callee = symbol_address("schedule");
	result = test_harness_run(argc, argv);
	remove_module("pibe_selftest");
	return result;
}
