/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Replacements that suit a function of any prototype. Each counts the call, and
 * enters the original's body with the arguments and the stack as it found them.
 */

#include <linux/linkage.h>
#include <asm/ibt.h>
#include <asm/unwind_hints.h>

#include "livepatch.h"

.macro REPLACEMENT index
	.text
SYM_FUNC_START_LOCAL(replacement_\index)
	ENDBR
	.irp reg, rdi, rsi, rdx, rcx, r8, r9
	push	%\reg
	.endr
	mov	$\index, %edi
	call	pibe_count_call
	.irp reg, r9, r8, rcx, rdx, rsi, rdi
	pop	%\reg
	.endr
	/* The body has no ENDBR, so IBT would refuse an indirect jump to it. */
	push	%rax
	UNWIND_HINT_FUNC
	RET
SYM_FUNC_END(replacement_\index)

	.section .rodata
	.quad	replacement_\index
.endm

	.section .rodata
	.balign	8
SYM_DATA_START(pibe_replacements)
	.altmacro
	.set	.Lindex, 0
	.rept	MAX_FUNCTIONS
	REPLACEMENT %.Lindex
	.set	.Lindex, .Lindex + 1
	.endr
SYM_DATA_END(pibe_replacements)
