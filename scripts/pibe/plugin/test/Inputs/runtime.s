# SPDX-License-Identifier: GPL-2.0
# What code built with the kernel's flags needs to run in user space.

	.globl	__x86_return_thunk, __x86_indirect_thunk_r11, sink
__x86_return_thunk:
	ret
__x86_indirect_thunk_r11:
	jmp	*%r11

	.bss
sink:	.quad	0

	.section .note.GNU-stack, "", @progbits
