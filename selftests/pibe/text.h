/* SPDX-License-Identifier: GPL-2.0 */
/* The running kernel's text, from /proc/kcore and /proc/kallsyms. Any error ends the test. */
#ifndef PIBE_TEXT_H
#define PIBE_TEXT_H

#include <stdbool.h>
#include <stddef.h>

#define MAX_INSTRUCTION_LEN 15

enum flow {
	FLOW_NEXT,		/* anything that falls through */
	FLOW_TRAP,		/* INT3, UD2 */
	FLOW_CALL,
	FLOW_JUMP,
	FLOW_CONDITIONAL_JUMP,
	FLOW_RETURN,		/* near, like the next two */
	FLOW_INDIRECT_CALL,
	FLOW_INDIRECT_JUMP,
	FLOW_INVALID,
};

struct instruction {
	unsigned long addr;
	unsigned long dest;	/* of a direct call or jump; otherwise 0 */
	enum flow flow;
	unsigned int len;
	unsigned char bytes[MAX_INSTRUCTION_LEN];
};

struct branches {
	struct instruction *list;
	size_t nr;
};

struct symbol {
	unsigned long addr;
	const char *name;
	const char *module;	/* NULL in vmlinux */
};

/* Keep JumpSwitches from changing the text, until the program ends. */
void freeze_text(void);

/* Copy the text of vmlinux and of the loaded modules. Call this before those below. */
void load_text(void);

struct instruction decode(unsigned long addr);

/* The copy of the text at @addr, or NULL. A test may change it; the kernel's stays as it is. */
unsigned char *bytes_at(unsigned long addr);

/* Eight bytes of the text, or else of the kernel's data. */
unsigned long read_word(unsigned long addr);

/* Is @insn exactly the bytes of the string literal @code? */
#define instruction_is(insn, code) \
	((insn)->len == sizeof(code) - 1 && !memcmp((insn)->bytes, code, sizeof(code) - 1))

/* Every branch and every invalid instruction, decoding afresh from each symbol. */
struct branches find_branches(void);

/* The address of a symbol of vmlinux, or 0. */
unsigned long symbol_address(const char *name);

/* The last symbol at or before @addr, and the one before @symbol; or NULL. */
const struct symbol *symbol_at(unsigned long addr);
const struct symbol *previous_symbol(const struct symbol *symbol);

/* "name+0x12 [module]". Valid until the next call but one. */
const char *describe_address(unsigned long addr);

#endif /* PIBE_TEXT_H */
