/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The hooks by which stock x86 code reaches arch/x86/pibe/. Each is empty
 * without CONFIG_PIBE_HARDEN.
 */
#ifndef _ASM_X86_PIBE_H
#define _ASM_X86_PIBE_H

#if defined(LINKER_SCRIPT)

#ifdef CONFIG_PIBE_JUMPSWITCH
#define PIBE_POOL_SIZE	(CONFIG_PIBE_JUMPSWITCH_KB << 10)
#else
#define PIBE_POOL_SIZE	0
#endif

#ifdef CONFIG_PIBE_HARDEN
/*
 * PIBE's thunks and the stubs of its switches come directly after the stock
 * thunks, so that one range of addresses covers all of them.
 */
#define PIBE_TEXT				\
	*(.text..__x86.pibe_thunk)		\
	__pibe_thunks_end = .;			\
	. = ALIGN(64);				\
	__pibe_switches_start = .;		\
	KEEP(*(.pibe_stubs))			\
	. += PIBE_POOL_SIZE;			\
	__pibe_switches_end = .;

#define PIBE_INIT_DATA							\
	. = ALIGN(8);							\
	.pibe_switches : AT(ADDR(.pibe_switches) - LOAD_OFFSET) {	\
		__pibe_plan_start = .;					\
		KEEP(*(.pibe_switches))					\
		__pibe_plan_end = .;					\
		__pibe_learnable_start = .;				\
		KEEP(*(.init.pibe_learnable))				\
		__pibe_learnable_end = .;				\
	}
#else
#define PIBE_TEXT
#define PIBE_INIT_DATA
#endif

#elif defined(__ASSEMBLY__)

#include <asm/pibe_interrupt.h>
#include <asm/segment.h>

/*
 * Call depth tracking has a few RETs of its own that bypass the return thunk.
 * This macro is placed before each of them, and sends the return through PIBE's
 * thunk when call depth tracking is on.
 */
.macro PIBE_PRIVATE_RETURN
#ifdef CONFIG_PIBE_HARDEN
	ALTERNATIVE "", "jmp pibe_private_return; int3", X86_FEATURE_CALL_DEPTH
#endif
.endm

/*
 * This macro is placed before a RET that runs from the identity mapping, where
 * a relative jump cannot reach the thunks. It makes a far return, which the CPU
 * does not predict, to pibe_near_return. That has an ordinary thunked return.
 */
.macro PIBE_DISTANT_RETURN
#ifdef CONFIG_PIBE_HARDEN
	pushq	$__KERNEL_CS
	pushq	$pibe_near_return
	lretq
	int3
#endif
.endm

/*
 * PIBE_DISTANT_RETURN makes its function longer, and that function must still
 * lie within one page. This macro is placed at its start to ensure that.
 */
.macro PIBE_DISTANT_ALIGN
#ifdef CONFIG_PIBE_HARDEN
	.balign	32
#endif
.endm

#else /* C */

#include <linux/types.h>

#ifdef CONFIG_PIBE_HARDEN
extern u8 __pibe_switches_start[], __pibe_switches_end[];

/* These three run during boot, in this order. See harden/select.c and harden/patch.c. */
void pibe_force_thunks(void (*disable_rrsba)(void));
void pibe_wrap_return_thunk(void);
void pibe_patch_text(void);
/* The thunk for the indirect call in a BPF trampoline, or NULL if none is needed. */
void *pibe_trampoline_thunk(void);

static __always_inline bool pibe_in_switch(unsigned long ip)
{
	return ip >= (unsigned long)__pibe_switches_start &&
	       ip < (unsigned long)__pibe_switches_end;
}
#else
static inline void pibe_force_thunks(void (*disable_rrsba)(void)) { }
static inline void pibe_wrap_return_thunk(void) { }
static inline void pibe_patch_text(void) { }
static inline void *pibe_trampoline_thunk(void) { return NULL; }
static inline bool pibe_in_switch(unsigned long ip) { return false; }
#endif

struct bpf_prog;
struct elf64_hdr;
struct elf64_shdr;
struct module;

#ifdef CONFIG_PIBE_JUMPSWITCH
/* The module loader and the BPF JIT tell JumpSwitches when code comes and goes. */
void pibe_add_module(struct module *mod, const struct elf64_hdr *header,
		     const struct elf64_shdr *sections);
void pibe_remove_module(struct module *mod);
void pibe_add_program(const struct bpf_prog *prog);
bool pibe_keep_program(struct bpf_prog *prog);
#else
/* On 32-bit x86 the arguments have other types. */
static inline void pibe_add_module(struct module *mod, const void *header, const void *sections) { }
static inline void pibe_remove_module(struct module *mod) { }
static inline void pibe_add_program(const struct bpf_prog *prog) { }
static inline bool pibe_keep_program(struct bpf_prog *prog) { return false; }
#endif

#endif

#endif /* _ASM_X86_PIBE_H */
