// SPDX-License-Identifier: GPL-2.0
/*
 * A BPF trampoline that shares its function with a live patch calls whatever
 * ftrace has chosen. Stock Linux makes that one indirect call without a thunk.
 */
#include <kunit/visibility.h>
#include <linux/bpf.h>
#include <linux/export.h>
#include <linux/slab.h>
#include <asm/cpufeature.h>
#include <asm/nospec-branch.h>
#include <asm/pibe.h>

#include "harden.h"

#define REGISTER_BX	3

/* Returns the thunk for a call through %rbx, or NULL if PIBE's retpolines are off. */
void *pibe_trampoline_thunk(void)
{
	if (!pibe_state.on.retpoline)
		return NULL;
	if (cpu_feature_enabled(X86_FEATURE_CALL_DEPTH))
		return &__x86_indirect_call_thunk_array[REGISTER_BX];
	return &__x86_indirect_thunk_array[REGISTER_BX];
}

#if IS_ENABLED(CONFIG_PIBE_KUNIT_TEST)
/*
 * Build such a trampoline and pass its code to @inspect. A KUnit module cannot
 * do this itself, because the JIT does not export the functions that it takes.
 */
int pibe_inspect_trampoline(int (*inspect)(const u8 *code, int size))
{
	const u32 flags = BPF_TRAMP_F_CALL_ORIG | BPF_TRAMP_F_ORIG_STACK | BPF_TRAMP_F_SKIP_FRAME;
	struct bpf_tramp_links *links __free(kfree) =
		kcalloc(BPF_TRAMP_MAX, sizeof(*links), GFP_KERNEL);
	struct bpf_tramp_image state = {};
	struct btf_func_model model = {};
	u8 *code = arch_alloc_bpf_trampoline(PAGE_SIZE);
	int result = -ENOMEM;

	if (links && code)
		result = arch_prepare_bpf_trampoline(&state, code, code + PAGE_SIZE, &model, flags,
						     links, pibe_trampoline_thunk);
	if (result > 0)
		result = inspect(code, result);
	if (code)
		arch_free_bpf_trampoline(code, PAGE_SIZE);
	return result;
}
EXPORT_SYMBOL_IF_KUNIT(pibe_inspect_trampoline);
#endif
