/* SPDX-License-Identifier: GPL-2.0 */
/* A kernel that is never run, with one call of each sort. The tests know its line offsets. */

#define noinline __attribute__((noinline))
#define barrier() __asm__ volatile("")
#define LEAF(name) noinline void name(void) { barrier(); }

/* The table entries of arch/x86/include/asm/alternative.h and jump_label.h. */
#ifndef ALTERNATIVE_TAIL
#define ALTERNATIVE_TAIL ".long 0x10075\n .byte 6, 3b - 2b"
#endif
#define ALTERNATIVE(old, new)							\
	"1: " old "\n .fill 6 - (. - 1b), 1, 0x90\n"				\
	".pushsection .altinstr_replacement, \"ax\"\n2: " new "\n3: .popsection\n" \
	".pushsection .altinstructions, \"a\"\n"				\
	".long 1b - ., 2b - .\n" ALTERNATIVE_TAIL "\n .popsection"
/* Before Linux 6.8. */
#define PARAVIRT_SITE(call)							\
	"1: " call "\n2: .pushsection .parainstructions, \"a\"\n"		\
	".balign 8\n .quad 1b\n .byte 0, 2b - 1b\n .popsection"
#define JUMP_LABEL(label)							\
	__asm__ goto("1: .byte 0x0f, 0x1f, 0x44, 0, 0\n"			\
		     ".pushsection __jump_table, \"a\"\n"			\
		     ".long 1b - ., %l0 - .\n .quad 0\n .popsection" : : : : label)

void leaf(void);
void other_leaf(void);
void __SCT__hook(void);
void *memset(void *to, int byte, unsigned long size);

static inline __attribute__((always_inline)) void wrapper(void)
{
	leaf();
}
