/* SPDX-License-Identifier: GPL-2.0 */
/*
 * PIBE's return thunk. It wraps the thunk that stock Linux selects for the CPU,
 * and never replaces it, because on AMD safety depends on every return using
 * one RET whose address has been untrained.
 *
 * Nothing here changes a register or a flag. PIBE_FINISH_RETURN in
 * <asm/pibe_interrupt.h> knows the state of the stack at each instruction, so
 * change the two together.
 */
#include <linux/export.h>
#include <linux/linkage.h>
#include <asm/nospec-branch.h>
#include <asm/unwind_hints.h>

/* A RET with room for the JMP that pibe_patch_text() may put in its place, and a trap after that. */
.macro PATCHABLE_RET
	ANNOTATE_UNRET_SAFE
	ret
	.fill 4, 1, 0xcc
	/* The displacement of that JMP is computed from this address. */
	ANNOTATE_NOENDBR
	int3
.endm

	.section .text..__x86.pibe_thunk, "ax"
	.balign 64, 0xcc

SYM_CODE_START(pibe_return_thunk)
	UNWIND_HINT_FUNC
	ANNOTATE_NOENDBR
	ANNOTATE_INTRA_FUNCTION_CALL
	call	.Ltrap_set
	int3
.Ltrap_set:
	ANNOTATE_NOENDBR
	lea	8(%rsp), %rsp

/* The indirect thunks have set their own trap, and join here. */
SYM_INNER_LABEL(pibe_fenced_return, SYM_L_GLOBAL)
	UNWIND_HINT_FUNC
	ANNOTATE_NOENDBR
#ifdef CONFIG_PIBE_LVI
	/*
	 * Loading and storing the target takes any fault or assist now, and
	 * lets the RET forward from the store. Unlike NOT; NOT, a shift by zero
	 * never shows an unwinder a wrong address.
	 */
	shlq	$0, (%rsp)
	lfence
#endif
SYM_INNER_LABEL(pibe_thunk_exit, SYM_L_GLOBAL)
	ANNOTATE_NOENDBR
	PATCHABLE_RET
SYM_CODE_END(pibe_return_thunk)

/* See PIBE_PRIVATE_RETURN. */
SYM_CODE_START(pibe_private_return)
	UNWIND_HINT_FUNC
	ANNOTATE_NOENDBR
	PATCHABLE_RET
SYM_CODE_END(pibe_private_return)

#if defined(CONFIG_MITIGATION_SRSO) && defined(CONFIG_X86_KERNEL_IBT)
/* PIBE_FINISH_RETURN compares with this address, which objtool would take for a pointer. */
	.pushsection .discard.noendbr
	.long	srso_alias_safe_ret
	.popsection
#endif

#ifdef CONFIG_EFI_MIXED
	.text
/* See PIBE_DISTANT_RETURN. */
SYM_CODE_START(pibe_near_return)
	UNWIND_HINT_FUNC
	ANNOTATE_NOENDBR
	RET
	int3
SYM_CODE_END(pibe_near_return)
#endif
