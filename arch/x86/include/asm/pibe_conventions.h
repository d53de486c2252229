/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A switch may change %r11 and guards only what the C calling convention keeps
 * live, so objtool must know every function that has a convention of its own.
 * Machine code does not show that. Every C file of a PIBE kernel or module
 * therefore starts with this header, which gives such a function a mark: a NOP
 * as its first instruction, after any ENDBR.
 *
 * The macros replace the attributes' own names, so they also reach code that
 * does not use __preserve_most or __no_caller_saved_registers. The price is that
 * GCC refuses a later __has_attribute() of these names; the kernel's own tests
 * come earlier, in <linux/compiler_types.h>.
 */
#ifndef _ASM_X86_PIBE_CONVENTIONS_H
#define _ASM_X86_PIBE_CONVENTIONS_H

/* Without padding nothing is learned, and the plugin tells objtool of conventions itself. */
#ifdef CONFIG_CALL_PADDING

#define PIBE_MARKED(convention) convention,					\
	__patchable_function_entry__(CONFIG_FUNCTION_PADDING_BYTES + 1,		\
				     CONFIG_FUNCTION_PADDING_BYTES)

#define no_caller_saved_registers	PIBE_MARKED(no_caller_saved_registers)
#define __no_caller_saved_registers__	PIBE_MARKED(__no_caller_saved_registers__)
#define preserve_all			PIBE_MARKED(preserve_all)
#define __preserve_all__		PIBE_MARKED(__preserve_all__)
#define preserve_most			PIBE_MARKED(preserve_most)
#define __preserve_most__		PIBE_MARKED(__preserve_most__)
#define preserve_none			PIBE_MARKED(preserve_none)
#define __preserve_none__		PIBE_MARKED(__preserve_none__)

#endif

#endif /* _ASM_X86_PIBE_CONVENTIONS_H */
