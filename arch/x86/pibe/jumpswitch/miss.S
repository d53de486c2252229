/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The recorder. A branch that may be learned comes here when no arm has its
 * target, which is called a miss. The recorder counts the miss in this CPU's
 * table, and then goes on to the thunk. Any context may run it, so it takes no
 * lock, and it leaves every register and the flags as they were.
 *
 * The word on top of the stack says which branch has missed: it is the address
 * just after the branch instruction.
 */
#include <linux/linkage.h>
#include <linux/pibe_jumpswitch.h>
#include <asm/nospec-branch.h>
#include <asm/percpu.h>
#include <asm/unwind_hints.h>

#include "jumpswitch.h"

/* Tell the unwinder to skip the word that names the branch. */
.macro UNWIND_HINT_MISS
	UNWIND_HINT sp_reg=ORC_REG_SP sp_offset=16 type=UNWIND_HINT_TYPE_CALL
.endm

.macro INCREMENT counter:vararg
	movl	\counter, %edx
	leal	1(%rdx), %edx
	movl	%edx, \counter
.endm

.macro RECORD_MISS target
	pushq	%rax
	pushq	%rcx
	pushq	%rdx
	movq	\target, %rdx
	movl	%edx, %edx
	movl	pibe_recording(%rip), %ecx
	jrcxz	.Lrecorded_\@
	movl	24(%rsp), %eax

	/* 16 bytes a slot, and 16 bits of offset: (5 * target + end) % PIBE_NR_MISSES */
	leal	(%rdx, %rdx, 4), %ecx
	leal	(%rcx, %rax), %ecx
	leal	(, %rcx, 8), %ecx
	leal	(%rcx, %rcx), %ecx
	movzwl	%cx, %ecx

	/* end << 32 | target */
	bswapl	%eax
	bswapq	%rax
	leaq	(%rax, %rdx), %rdx

	movq	PER_CPU_VAR(pibe_misses), %rax
	movq	%rdx, (%rax, %rcx)
	INCREMENT PIBE_MISS_COUNT(%rax, %rcx)
	INCREMENT PER_CPU_VAR(pibe_miss_total)

.Lrecorded_\@:
	popq	%rdx
	popq	%rcx
	popq	%rax
	leaq	8(%rsp), %rsp
.endm

	.section .text..__x86.pibe_thunk, "ax"
	.balign 64, 0xcc

SYM_CODE_START(pibe_return_miss)
	UNWIND_HINT_MISS
	ANNOTATE_NOENDBR
	RECORD_MISS 32(%rsp)
	RET
	int3
SYM_CODE_END(pibe_return_miss)

.macro INDIRECT_MISS reg
	/* A call enters here. Its return address says which branch it is. */
SYM_INNER_LABEL(pibe_call_miss_\reg, SYM_L_LOCAL)
	UNWIND_HINT_FUNC
	ANNOTATE_NOENDBR
.ifnc \reg, rsp
	pushq	(%rsp)
	/* A jump enters here, PIBE_JUMP_MISS_OFFSET bytes in. */
	UNWIND_HINT_MISS
	ANNOTATE_NOENDBR
	RECORD_MISS %\reg
	jmp	__x86_indirect_thunk_\reg
	int3
.else
	ud2
.endif
	/* This fails to assemble if the entry is too long. */
	.org	pibe_call_miss_\reg + PIBE_MISS_ENTRY_SIZE, 0xcc
.endm

	.balign PIBE_MISS_ENTRY_SIZE, 0xcc
SYM_CODE_START(pibe_indirect_misses)
#define GEN(reg) INDIRECT_MISS reg
#include <asm/GEN-for-each-reg.h>
#undef GEN
SYM_CODE_END(pibe_indirect_misses)
