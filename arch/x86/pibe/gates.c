// SPDX-License-Identifier: GPL-2.0
/* The instructions behind kernel/pibe/tracing/. A gate is a five-byte NOP or JMP. */

#include <linux/cache.h>
#include <linux/pibe.h>
#include <linux/string.h>

#include <asm/ibt.h>
#include <asm/insn.h>
#include <asm/nops.h>
#include <asm/text-patching.h>

/* Between a call and the place in its rows, only a few registers are moved or reloaded. */
#define MAX_STRAIGHT_BYTES 128

void arch_pibe_queue_gate(unsigned long gate, unsigned long real_call, bool open)
{
	const void *wanted = x86_nops[JMP32_INSN_SIZE];

	/* The caller holds text_mutex and queues each gate once, so this byte is no INT3. */
	if (open == (*(u8 *)gate == JMP32_INSN_OPCODE))
		return;
	if (open)
		wanted = text_gen_insn(JMP32_INSN_OPCODE, (void *)gate, (void *)real_call);
	text_poke_queue((void *)gate, wanted, JMP32_INSN_SIZE, NULL);
}

void arch_pibe_apply_gates(void)
{
	text_poke_finish();
}

unsigned long arch_pibe_function_of_entry(unsigned long ip)
{
	unsigned long start = ip - ENDBR_INSN_SIZE;

	return HAS_KERNEL_IBT && is_endbr(*(u32 *)start) ? start : ip;
}

/* A static call that does nothing, or only returns 0, is patched into one of these. */
static bool stands_for_call(const struct insn *insn)
{
	static const u8 return_zero[] = { 0x2e, 0x2e, 0x2e, 0x31, 0xc0 };

	return insn->length == CALL_INSN_SIZE &&
	       (!memcmp(insn->kaddr, x86_nops[CALL_INSN_SIZE], CALL_INSN_SIZE) ||
		!memcmp(insn->kaddr, return_zero, CALL_INSN_SIZE));
}

/* Text that is being patched, or that has a kprobe, counts as a branch by its INT3. */
static bool may_branch(const struct insn *insn)
{
	switch (insn->opcode.bytes[0]) {
	case 0x0f:
		/* Jcc and UD2. */
		return (insn->opcode.bytes[1] & 0xf0) == 0x80 || insn->opcode.bytes[1] == 0x0b;
	case 0x70 ... 0x7f:	/* Jcc */
	case 0xc2 ... 0xc3:	/* RET */
	case 0xca ... 0xcf:	/* far RET, INT, IRET */
	case 0xe0 ... 0xe3:	/* LOOP, JCXZ */
	case 0xe8 ... 0xeb:	/* CALL, JMP */
		return true;
	case 0xff:
		/* Indirect CALL and JMP. */
		return X86_MODRM_REG(insn->modrm.value) >= 2 && X86_MODRM_REG(insn->modrm.value) <= 5;
	default:
		return false;
	}
}

bool arch_pibe_runs_straight(unsigned long from, unsigned long to)
{
	struct insn insn;

	if (to - from > MAX_STRAIGHT_BYTES)
		return false;

	for (; from < to; from += insn.length) {
		if (insn_decode(&insn, (void *)from, to - from, INSN_MODE_KERN) ||
		    may_branch(&insn) || stands_for_call(&insn))
			return false;
	}
	return true;
}
