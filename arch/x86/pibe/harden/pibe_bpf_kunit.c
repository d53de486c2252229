// SPDX-License-Identifier: GPL-2.0
/* The indirect call of a BPF trampoline takes a thunk. So this test fails under pibe=off. */

#include <kunit/test.h>
#include <linux/module.h>
#include <linux/unaligned.h>
#include <asm/cpufeature.h>
#include <asm/nospec-branch.h>
#include <asm/text-patching.h>

#include "harden.h"

/* mov 8(%rbp), %rbx */
#define LOAD_TARGET	"\x48\x8b\x5d\x08"

static int count_thunked_calls(const u8 *code, int size)
{
	const void *thunk = __x86_indirect_thunk_rbx;
	const int load = strlen(LOAD_TARGET);
	int found = 0;

#ifdef CONFIG_MITIGATION_CALL_DEPTH_TRACKING
	if (cpu_feature_enabled(X86_FEATURE_CALL_DEPTH))
		thunk = __x86_indirect_call_thunk_rbx;
#endif
	for (const u8 *call = code + load; call + CALL_INSN_SIZE <= code + size; call++) {
		if (!memcmp(call - load, LOAD_TARGET, load) && *call == CALL_INSN_OPCODE)
			found += call + CALL_INSN_SIZE + get_unaligned((s32 *)(call + 1)) == thunk;
	}
	return found;
}

static void a_trampoline_calls_through_a_thunk(struct kunit *test)
{
	KUNIT_EXPECT_EQ(test, pibe_inspect_trampoline(count_thunked_calls),
			IS_ENABLED(CONFIG_PIBE_RETPOLINE) || IS_ENABLED(CONFIG_PIBE_LVI));
}

static struct kunit_case pibe_bpf_cases[] = {
	KUNIT_CASE(a_trampoline_calls_through_a_thunk),
	{}
};

static struct kunit_suite pibe_bpf_suite = {
	.name = "pibe_bpf",
	.test_cases = pibe_bpf_cases,
};
kunit_test_suite(pibe_bpf_suite);

MODULE_DESCRIPTION("KUnit tests for PIBE's thunks in BPF trampolines");
MODULE_IMPORT_NS(EXPORTED_FOR_KUNIT_TESTING);
MODULE_LICENSE("GPL");
