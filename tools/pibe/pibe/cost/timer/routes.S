/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The ways of a return and of an indirect call, with and without PIBE, around
 * one of stock Linux's return thunks. They follow pibe_choose_route().
 *
 * The stock thunks have their instructions here, but not their addresses.
 */
#include "timer.h"
#include "probe.inc"

#if defined(STOCK_PLACED) || defined(STOCK_SAFE)
/* It stands where pibe_patch_text() writes the jump to the stock thunk. */
#define ANNOTATE_UNRET_SAFE jmp stock_thunk
#else
#define ANNOTATE_UNRET_SAFE
#endif

#include <harden/thunks.S>

#if defined(WITHOUT_LVI)

RETURN_PROBE return_retpoline
	jmp	pibe_return_thunk

#elif defined(STOCK_NONE)

CALL_PROBE retpoline
	SET_TRAP
	ret
RETURN_PROBE lvi_return
	jmp	pibe_fenced_return
RETURN_PROBE defended_return
	jmp	pibe_return_thunk
CALL_PROBE defended_call
SYM_CODE_START(indirect_thunk)
	SET_TRAP
	jmp	pibe_fenced_return

	/* Where the switches go on a miss. */
	.globl	missed_return, missed_call
	.set	missed_return, pibe_return_thunk
	.set	missed_call, indirect_thunk

#elif defined(STOCK_PLACED)

RETURN_PROBE placed_return
	jmp	stock_thunk
CALL_PROBE placed_retpoline
	SET_TRAP
	jmp	stock_thunk
RETURN_PROBE placed_defended_return
	jmp	pibe_return_thunk
CALL_PROBE placed_defended_call
	SET_TRAP
	jmp	pibe_fenced_return

	.balign	64, 0xcc
SYM_CODE_START(stock_thunk)
	ret
	int3

#elif defined(STOCK_SAFE)

RETURN_PROBE safe_return
	jmp	stock_thunk
CALL_PROBE safe_retpoline
	SET_TRAP
	jmp	stock_thunk
RETURN_PROBE safe_defended_return
	jmp	pibe_fenced_return
CALL_PROBE safe_defended_call
	SET_TRAP
	jmp	pibe_fenced_return

	.balign	64, 0xcc
SYM_CODE_START(stock_thunk)
	call	1f
	ud2
	.balign	64, 0xcc
1:	lea	8(%rsp), %rsp
	ret
	int3

#elif defined(STOCK_DEPTH)

/* One call deep, the count never runs out, so the refill is no part of these. */
.macro TRACKED_FUNCTION exit:vararg
	sarq	$5, call_depth
	jmp	1f
	.balign	64, 0xcc
1:	shlq	$5, call_depth
	jz	2f
	\exit
2:	ud2
.endm

RETURN_PROBE depth_return
	TRACKED_FUNCTION ret
CALL_PROBE depth_retpoline
	SET_TRAP
	ret
RETURN_PROBE depth_defended_return
	TRACKED_FUNCTION jmp pibe_return_thunk
CALL_PROBE depth_defended_call
	SET_TRAP
	jmp	pibe_fenced_return

	.data
	.balign	64
SYM_CODE_START(call_depth)
	.quad	0xfc00000000000000

#endif
