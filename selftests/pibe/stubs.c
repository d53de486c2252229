// SPDX-License-Identifier: GPL-2.0
/*
 * A stub must fit this grammar, which leaves no room for a bare branch or for
 * a way into an arm past its compare:
 *
 *	stub:	search [ naming ]  |  naming
 *	search:	arm [ "jb" search ] search  |  "jmp" miss
 *	arm:	"cmp" target; "jne" past the arm; guard; [ "lea" ]; "jmp" target
 *	guard:	[ "mov" poison to %r11 ]; "cmovne"...
 *	naming:	"push" constant; "jmp" recorder
 *
 * An "int3" follows every "jmp". A miss is the thunk, its recorder, the naming,
 * or a learnable site of its own just before the stub.
 */

#include <stdint.h>
#include <string.h>

#include "stubs.h"
#include "text.h"

enum { AX, CX, DX, BX, SP, BP, SI, DI, R8, R9, R10, R11, R12, R13, R14, R15 };

#define BIT(reg)	(1U << (reg))
#define RESULTS		(BIT(AX) | BIT(DX))
#define CALLEE_SAVED	(BIT(BX) | BIT(BP) | BIT(R12) | BIT(R13) | BIT(R14) | BIT(R15))
#define ARGUMENTS	(BIT(DI) | BIT(SI) | BIT(DX) | BIT(CX) | BIT(R8) | BIT(R9))
#define ALL_REGISTERS	(BIT(R15 + 1) - 1)

#define MOV_IMM32_R11	"\x49\xc7\xc3"
#define LEA_8_RSP_RSP	"\x48\x8d\x64\x24\x08"
#define CC_BELOW	0x2
#define CC_NOT_EQUAL	0x5
#define PUSH_IMM32	0x68
/* The size of a JMP and the INT3 that follows it. */
#define JUMP_SIZE	6

/* While a stub is being read, its @end is the next instruction to read. */
static struct instruction peek(const struct stub *stub)
{
	return decode(stub->end);
}

static struct instruction take(struct stub *stub)
{
	struct instruction insn = peek(stub);

	stub->fault_at = insn.addr;
	stub->end += insn.len;
	return insn;
}

static const char *take_trap(struct stub *stub)
{
	return take(stub).flow == FLOW_TRAP ? NULL : "no trap follows a jump";
}

static long last_field(const struct instruction *insn)
{
	int32_t field;

	memcpy(&field, insn->bytes + insn->len - sizeof(field), sizeof(field));
	return field;
}

static bool jumps_if(const struct instruction *insn, int condition)
{
	return insn->flow == FLOW_CONDITIONAL_JUMP &&
	       (insn->bytes[0] == (0x70 | condition) ||
		(insn->bytes[0] == 0x0f && insn->bytes[1] == (0x80 | condition)));
}

/* Is it a 64-bit compare of a register, or of the return address, with a constant? */
static bool is_compare(const struct instruction *insn, int *operand)
{
	const unsigned char *p = insn->bytes;

	*operand = p[2] == 0x3c ? RETURN_ADDRESS : (p[0] & 1) << 3 | (p[2] & 7);
	return !memcmp(p, "\x48\x81\x3c\x24", 4) ||
	       ((p[0] & ~1) == 0x48 && p[1] == 0x81 && (p[2] & 0xf8) == 0xf8);
}

static bool is_wide_cmovne(const struct instruction *insn)
{
	return (insn->bytes[0] & 0xf8) == 0x48 && !memcmp(insn->bytes + 1, "\x0f\x45", 2);
}

static bool holds_poison(unsigned long addr)
{
	/* All the live stubs share one constant. */
	static unsigned long checked;

	if (addr != checked && read_word(addr) != POISON)
		return false;
	checked = addr;
	return true;
}

/* Returns the registers that hold the poison afterwards, if the compare failed. */
static unsigned int read_moves(struct stub *stub, unsigned int poisoned)
{
	for (struct instruction insn = peek(stub); is_wide_cmovne(&insn); insn = peek(stub)) {
		unsigned char rex = insn.bytes[0], modrm = insn.bytes[3];
		int to = (rex & 4) << 1 | (modrm >> 3 & 7), from = (rex & 1) << 3 | (modrm & 7);
		bool is_poison;

		take(stub);
		if (modrm >> 6 == 3)
			is_poison = poisoned & BIT(from);
		else
			is_poison = (modrm & 0xc7) == 0x05 &&
				    holds_poison(stub->end + last_field(&insn));
		poisoned = is_poison ? poisoned | BIT(to) : poisoned & ~BIT(to);
	}
	return poisoned;
}

static const char *read_guard(struct stub *stub)
{
	bool is_return = stub->operand == RETURN_ADDRESS;
	unsigned int named = is_return ? RESULTS | CALLEE_SAVED | BIT(SP) : ARGUMENTS;
	struct instruction first = peek(stub);
	unsigned int poisoned = 0;

	if (!memcmp(first.bytes, MOV_IMM32_R11, strlen(MOV_IMM32_R11))) {
		take(stub);
		if (!is_return && stub->operand != R11)
			return "a guard changes %r11 while it may be live";
		if (last_field(&first) != POISON)
			return "a guard's constant is not the poison";
		poisoned = BIT(R11);
		stub->assumes_c = true;
	}

	poisoned = read_moves(stub, poisoned);
	stub->assumes_c |= poisoned != ALL_REGISTERS;
	return named & ~poisoned ? "a guard leaves a register unpoisoned" : NULL;
}

static const char *read_arm(struct stub *stub)
{
	struct instruction compare = take(stub), skip, insn;
	const char *fault;
	int operand;

	if (!is_compare(&compare, &operand))
		return "an arm does not start with a 64-bit compare";
	if (stub->nr_arms && operand != stub->operand)
		return "the arms compare different operands";
	if (stub->nr_arms == MAX_ARMS)
		return "too many arms";
	stub->operand = operand;

	skip = take(stub);
	if (!jumps_if(&skip, CC_NOT_EQUAL))
		return "an arm does not test for equality";

	fault = read_guard(stub);
	if (fault)
		return fault;

	if (operand == RETURN_ADDRESS) {
		insn = take(stub);
		if (!instruction_is(&insn, LEA_8_RSP_RSP))
			return "an arm does not drop the return address";
	}

	insn = take(stub);
	if (insn.flow != FLOW_JUMP || insn.dest != last_field(&compare))
		return "an arm does not jump to what it compared";
	fault = take_trap(stub);
	if (fault)
		return fault;
	if (skip.dest != stub->end)
		return "a miss does not go to the end of its arm";

	stub->targets[stub->nr_arms++] = insn.dest;
	return NULL;
}

static bool is_thunk_of(const struct stub *stub, unsigned long dest, unsigned long return_thunk)
{
	const struct entry *entry = entry_at(dest);

	if (stub->operand == RETURN_ADDRESS)
		return dest == return_thunk;
	return entry && entry->sites == SITES_LINKED && entry->operand == stub->operand;
}

/* The operand of the recorder that the naming at @addr leads to, or NO_OPERAND. */
static int named_operand(unsigned long addr)
{
	struct instruction push = decode(addr), jump = decode(addr + push.len);

	if (push.bytes[0] != PUSH_IMM32 || jump.flow != FLOW_JUMP)
		return NO_OPERAND;
	return recorded_operand(jump.dest);
}

static bool is_miss(const struct stub *stub, unsigned long dest, unsigned long return_thunk)
{
	struct instruction site = decode(dest);

	if (is_thunk_of(stub, dest, return_thunk) || recorded_operand(dest) == stub->operand ||
	    named_operand(dest) == stub->operand)
		return true;
	/* Where that site leads is checked as for any other. */
	return dest == stub->start - JUMP_SIZE && (site.flow == FLOW_JUMP || site.flow == FLOW_CALL);
}

static const char *read_search(struct stub *stub, unsigned long return_thunk)
{
	do {
		const char *fault = read_arm(stub);
		struct instruction split = peek(stub);

		if (!fault && jumps_if(&split, CC_BELOW)) {
			take(stub);
			fault = read_search(stub, return_thunk);
			if (!fault && split.dest != stub->end)
				fault = "a split does not go to the start of a search";
		}
		if (fault)
			return fault;
	} while (peek(stub).flow != FLOW_JUMP);

	if (!is_miss(stub, take(stub).dest, return_thunk))
		return "a miss does not go to its thunk";
	return take_trap(stub);
}

void read_stub(struct stub *stub, unsigned long start, unsigned long return_thunk)
{
	stub->start = start;
	stub->end = start;
	stub->nr_arms = 0;
	stub->assumes_c = false;
	stub->operand = named_operand(start);
	stub->fault = stub->operand == NO_OPERAND ? read_search(stub, return_thunk) : NULL;

	/* A stub that is only a naming may follow one that has none. */
	if (!stub->fault && (!stub->nr_arms || decode(stub->end - JUMP_SIZE).dest == stub->end) &&
	    named_operand(stub->end) == stub->operand) {
		take(stub);
		take(stub);
		stub->fault = take_trap(stub);
	}
}
