// SPDX-License-Identifier: GPL-2.0
/*
 * Classify the addresses in branch records. A branch that goes through a thunk,
 * a switch or a trampoline leaves several records, and the sampler must know
 * which code to look through to find the real target. All of this runs in NMIs.
 */

#include <linux/kernel.h>
#include <linux/pibe_sampler.h>
#include <linux/string.h>
#include <linux/uaccess.h>
#include <asm/cpufeature.h>
#include <asm/nospec-branch.h>
#include <asm/pgtable_types.h>
#include <asm/sections.h>
#include <asm/text-patching.h>

#include "../harden/harden.h"

/* From callthunks.c. */
extern const u8 skl_call_thunk_template[], skl_call_thunk_tail[];

/*
 * Only the prefixes, opcode and ModRM of that template are the same in every
 * copy. The remaining bytes depend on the copy's address.
 */
#define CALL_THUNK_FIXED_BYTES	4

#define TRAMPOLINE_ALIGN	4

static bool is_kernel_code(unsigned long addr)
{
	return addr >= __START_KERNEL_map && addr < MODULES_END;
}

/* A record may hold any address, and the code may be gone by now. */
static bool has_bytes(unsigned long addr, const u8 *bytes, size_t size)
{
	u32 found;

	return !copy_from_kernel_nofault(&found, (void *)addr, size) && !memcmp(&found, bytes, size);
}

/*
 * vmlinux's text ends with the indirect thunks, the return thunks, PIBE's thunk,
 * the switch stubs and the static-call trampolines. Then comes the entry text,
 * between the two halves of SRSO's aliased thunk.
 */
static enum pibe_code code_in_vmlinux(unsigned long addr)
{
#ifdef CONFIG_MITIGATION_RETPOLINE
	unsigned long thunks = (unsigned long)__x86_indirect_thunk_array;
#else
	unsigned long thunks = (unsigned long)__static_call_text_start;
#endif

	if (addr < thunks)
		return PIBE_CODE_PLAIN;
	if (addr >= (unsigned long)__entry_text_start && addr < (unsigned long)__entry_text_end)
		return PIBE_CODE_OUTSIDE;
	return PIBE_CODE_THUNK;
}

/* A module's trampolines lie among its functions. Each is one branch, then a signature. */
static bool is_static_call_trampoline(unsigned long addr)
{
	static const u8 signature[] = { 0x0f, 0xb9, 0xcc };

	return IS_ALIGNED(addr, TRAMPOLINE_ALIGN) &&
	       has_bytes(addr + JMP32_INSN_SIZE, signature, sizeof(signature));
}

/*
 * The ITS mitigation allocates pages for its thunks. They are the only code
 * that the kernel keeps no list of, so code that it does not know must be one
 * of them.
 */
static bool is_its_thunk(unsigned long addr)
{
	return cpu_feature_enabled(X86_FEATURE_INDIRECT_THUNK_ITS) && !kernel_text_address(addr);
}

enum pibe_code pibe_arch_code_at(unsigned long addr)
{
	if (__is_kernel_text(addr))
		return code_in_vmlinux(addr);
	if (!is_kernel_code(addr))
		return PIBE_CODE_OUTSIDE;
	if (is_static_call_trampoline(addr) || is_its_thunk(addr))
		return PIBE_CODE_THUNK;
	return PIBE_CODE_PLAIN;
}

/*
 * Call depth tracking points direct calls at the padding before a function,
 * which then falls through into it. Report the function's entry as the target.
 */
unsigned long pibe_arch_real_target(unsigned long addr)
{
	unsigned long entry;

	if (!IS_ENABLED(CONFIG_CALL_THUNKS) || !cpu_feature_enabled(X86_FEATURE_CALL_DEPTH))
		return addr;

	entry = addr + (skl_call_thunk_tail - skl_call_thunk_template);
	if (is_kernel_code(addr) && IS_ALIGNED(entry, CONFIG_FUNCTION_ALIGNMENT) &&
	    has_bytes(addr, skl_call_thunk_template, CALL_THUNK_FIXED_BYTES))
		return entry;
	return addr;
}
