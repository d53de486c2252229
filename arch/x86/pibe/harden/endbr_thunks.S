/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Retpolines that check their target for an ENDBR themselves, because IBT does
 * not check the target of a RET. When IBT is on, boot patches each stock
 * retpoline to jump to one of these in place of setting its own trap.
 *
 * Like the stock ones, they preserve every register and the flags. That is why
 * the compare is an LEA and a JRCXZ. The constant is negated, which also keeps
 * the bytes of an ENDBR out of the text.
 */
#include <linux/linkage.h>
#include <asm/nospec-branch.h>
#include <asm/unwind_hints.h>

#include "../endbr.h"

.macro ENDBR_THUNK reg
SYM_INNER_LABEL(pibe_endbr_thunk_\reg, SYM_L_LOCAL)
	UNWIND_HINT_FUNC
	ANNOTATE_NOENDBR
	pushq	%rcx
	movq	%\reg, %rcx
	movl	(%rcx), %ecx
	leal	((1 << 32) - PIBE_ENDBR)(%rcx), %ecx
	jrcxz	.Lchecked_\@
	/* The handler in endbr.c may resume after this. */
	ud2
.Lchecked_\@:
	popq	%rcx

	ANNOTATE_INTRA_FUNCTION_CALL
	call	.Ltrap_set_\@
	int3
.Ltrap_set_\@:
	movq	%\reg, (%rsp)
	UNWIND_HINT_FUNC
	jmp	pibe_fenced_return
	int3
	.org	pibe_endbr_thunk_\reg + (1 << PIBE_ENDBR_THUNK_ORDER), 0xcc
.endm

	.section .text..__x86.pibe_thunk, "ax"
	.balign 1 << PIBE_ENDBR_THUNK_ORDER, 0xcc

SYM_CODE_START(pibe_endbr_thunk_array)
#define GEN(reg) ENDBR_THUNK reg
#include <asm/GEN-for-each-reg.h>
#undef GEN
SYM_CODE_END(pibe_endbr_thunk_array)
