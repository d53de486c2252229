/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A thunk's CALL puts the address of a speculation trap on top of the return
 * stack buffer (RSB), so that its RET is predicted into the trap. An interrupt
 * between the two leaves other entries on top, and the RET would then be
 * predicted to one of those. So an interrupted thunk must not resume. The entry
 * code instead changes the saved state as if the thunk had finished, and IRET,
 * which is not predicted, goes straight to the branch's target.
 */
#ifndef _ASM_X86_PIBE_INTERRUPT_H
#define _ASM_X86_PIBE_INTERRUPT_H

/* The CALL that sets a thunk's speculation trap, and the INT3 that is the trap. */
#define PIBE_TRAP_SIZE		6
/* mov %reg, (%rsp) */
#define PIBE_STORE_TARGET_SIZE	4

#if defined(__ASSEMBLY__) && defined(CONFIG_PIBE_HARDEN)

#include <asm/nospec-branch.h>
#include <asm/ptrace-abi.h>

/*
 * @frame is the memory operand of an interrupt frame's RIP. If that is in a
 * thunk which has only to return, make the return in the frame. If it is
 * elsewhere among the thunks and switches, fall through with it in %rdx. In
 * all other cases, and after a repair, go on at @done.
 *
 * This needs no stack and no register but %rdx, as the entry of an NMI has no
 * more to give. It reads kernel memory only if a thunk was running, so the
 * kernel's page tables are in place.
 */
.macro PIBE_FINISH_RETURN frame done
#ifdef CONFIG_MITIGATION_SRSO
	/* These two lie side by side, but apart from the other thunks. */
	cmpq	$srso_alias_safe_ret, \frame
	jb	.Lnot_in_alias_\@
	cmpq	$srso_alias_return_thunk, \frame
	jbe	.Lin_thunk_\@
.Lnot_in_alias_\@:
#endif
	cmpq	$__x86_indirect_thunk_array, \frame
	jb	\done
	cmpq	$__pibe_switches_end, \frame
	jae	\done
.Lin_thunk_\@:
	/* User space can jump to any address, and fault there. */
	testb	$3, CS-RIP+\frame
	jnz	\done
	lfence

	movq	\frame, %rdx
	cmpq	$pibe_return_thunk + PIBE_TRAP_SIZE, %rdx
	je	.Ldrop_trap_\@
#ifdef CONFIG_MITIGATION_SRSO
	/* Not every stable release repairs these two itself. */
	cmpq	$srso_safe_ret, %rdx
	je	.Ldrop_trap_\@
	cmpq	$srso_alias_safe_ret, %rdx
	je	.Ldrop_trap_\@
	/* Finish these too: they would set a new trap, but the fence has already run. */
	cmpq	$srso_return_thunk, %rdx
	je	.Lreturn_\@
	cmpq	$srso_alias_return_thunk, %rdx
	je	.Lreturn_\@
#endif
	/* A switch has no RET. After the INT3 of a live patch, RIP is inside an instruction there. */
	cmpq	$__pibe_switches_start, %rdx
	jb	.Lnot_in_switch_\@
	cmpq	$__pibe_switches_end, %rdx
	jb	.Lelsewhere_\@
.Lnot_in_switch_\@:
	/* The RET of any thunk, the CPU's own among them. */
	cmpb	$0xc3, (%rdx)
	je	.Lreturn_\@
	cmpq	$pibe_fenced_return, %rdx
	jb	.Lelsewhere_\@
	cmpq	$pibe_thunk_exit, %rdx
	jbe	.Lreturn_\@
	jmp	.Lelsewhere_\@

.Ldrop_trap_\@:
	addq	$8, RSP-RIP+\frame
.Lreturn_\@:
	movq	RSP-RIP+\frame, %rdx
	movq	(%rdx), %rdx
	movq	%rdx, \frame
	addq	$8, RSP-RIP+\frame
	jmp	\done
.Lelsewhere_\@:
.endm

/*
 * For every entry from kernel mode, once @pt_regs is complete. This clobbers
 * the registers that a C function may, except that %rdi may point at @pt_regs.
 */
.macro PIBE_FINISH_THUNK pt_regs
	PIBE_FINISH_RETURN RIP+\pt_regs, .Ldone_\@
	/* The kernel was running, so the return predictor needs no untraining. */
	VALIDATE_UNRET_END
	/* The call has a return of its own, which must not run on a wrong guess. */
	lfence
	leaq	\pt_regs, %rdi
	call	pibe_finish_thunk
	leaq	\pt_regs, %rdi
.Ldone_\@:
.endm

/*
 * An NMI returns through a copy of its frame, not through its pt_regs, and a
 * nested one has no pt_regs at all. So repair the frame that the CPU pushed,
 * before it is copied. No other NMI can arrive until then.
 *
 * Finishing a retpoline would take its register, so take it back to its CALL,
 * which sets a new trap. Other entries cannot do that: a debug exception would
 * stop at the same place for ever.
 */
.macro PIBE_FINISH_THUNK_NMI frame
	PIBE_FINISH_RETURN \frame, .Ldone_\@
	cmpq	$__pibe_thunks_end, %rdx
	jae	.Ldone_\@

	/* Step back over the MOV that stores the target, if that has run. */
	cmpb	$0x89, 1-PIBE_STORE_TARGET_SIZE(%rdx)
	jne	.Lbefore_store_\@
	subq	$PIBE_STORE_TARGET_SIZE, %rdx
.Lbefore_store_\@:
	subq	$PIBE_TRAP_SIZE, %rdx
	/* call 1f; int3; 1: */
	cmpl	$0x000001e8, (%rdx)
	jne	.Ldone_\@
	cmpw	$0xcc00, 4(%rdx)
	jne	.Ldone_\@
	movq	%rdx, \frame
	addq	$8, RSP-RIP+\frame
.Ldone_\@:
.endm

#elif defined(__ASSEMBLY__)

.macro PIBE_FINISH_THUNK pt_regs
.endm
.macro PIBE_FINISH_THUNK_NMI frame
.endm

#endif

#endif /* _ASM_X86_PIBE_INTERRUPT_H */
