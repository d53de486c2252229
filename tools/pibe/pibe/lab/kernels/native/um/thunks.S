/* SPDX-License-Identifier: GPL-2.0 */
/*
 * PIBE's own return thunk, and fenced retpolines like those that an x86 kernel
 * has once pibe_patch_text() has run.
 */

#include "../../x86/pibe/harden/thunks.S"

	.globl __x86_return_thunk
	.set __x86_return_thunk, pibe_return_thunk

.macro FENCED_RETPOLINE reg
	.balign RETPOLINE_THUNK_SIZE, 0xcc
SYM_INNER_LABEL(__x86_indirect_thunk_\reg, SYM_L_GLOBAL)
	call	1f
	int3
1:	mov	%\reg, (%rsp)
	jmp	pibe_fenced_return
	int3
.endm

	.balign RETPOLINE_THUNK_SIZE, 0xcc
SYM_CODE_START(__x86_indirect_thunk_array)
#define GEN(reg) FENCED_RETPOLINE reg
#include <asm/GEN-for-each-reg.h>
#undef GEN
SYM_CODE_END(__x86_indirect_thunk_array)
