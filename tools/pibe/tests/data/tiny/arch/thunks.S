/* SPDX-License-Identifier: GPL-2.0 */
.macro symbol name, body:vararg
	.balign 32, 0xcc
	.globl \name
\name:	\body
	.size \name, . - \name
.endm
.macro retpoline register
	call 1f
	int3
1:	mov \register, (%rsp)
	ret
.endm

	.text
	symbol memset, ret
	symbol __get_user_8, ret
	symbol from_assembly, call leaf
	symbol ftrace_caller, call leaf
	symbol return_to_handler, ret
	symbol __svm_vcpu_run, vmrun
	symbol srso_alias_safe_ret, ret

	symbol __x86_indirect_thunk_array, nop
	symbol __x86_indirect_thunk_r11, retpoline %r11
	symbol __x86_indirect_thunk_rdi, retpoline %rdi
	symbol its_return_thunk, ret
	symbol __x86_return_thunk, ret
	symbol __pibe_switches_start, .fill 64, 1, 0xcc
	symbol __pibe_switches_end
	symbol __static_call_text_start, int3
	symbol __SCT__hook, jmp leaf
	symbol __static_call_text_end
	symbol __entry_text_start
	symbol asm_interrupt, iretq
	symbol __entry_text_end

	.section .note.GNU-stack
