// SPDX-License-Identifier: GPL-2.0
/*
 * Generate the machine code of a switch from its targets and their weights.
 * This only fills a buffer, so the boot code, JumpSwitches and the tests all
 * share it.
 */

#include <kunit/visibility.h>
#include <linux/bitmap.h>
#include <linux/export.h>
#include <linux/minmax.h>
#include <linux/sort.h>
#include <linux/string.h>
#include <linux/unaligned.h>

#include "plan.h"
#include "switch.h"

enum { AX, CX, DX, BX, SP, BP, SI, DI, R8, R9, R10, R11, R12, R13, R14, R15 };

/* A guard poisons these registers, which a wrongly guessed target could use. */
#define RETURN_GUARD	(BIT(AX) | BIT(DX) | BIT(BX) | BIT(SP) | BIT(BP) | GENMASK(R15, R12))
#define CALL_GUARD	(BIT(DI) | BIT(SI) | BIT(DX) | BIT(CX) | BIT(R8) | BIT(R9))
#define FULL_GUARD	GENMASK(R15, AX)

#define REX_W(reg, rm)		(0x48 | (reg) >> 3 << 2 | (rm) >> 3)
#define MODRM(mod, reg, rm)	((mod) << 6 | ((reg) & 7) << 3 | ((rm) & 7))
#define MOD_MEMORY	0
#define MOD_REGISTER	3
#define RM_RIP		5
#define SIB_SP		0x24
#define GROUP1_CMP	7
#define CC_BELOW	0x2
#define CC_NOT_EQUAL	0x5

struct emitter {
	const struct pibe_switch *sw;
	u8 *next;
	/* What to add to a pointer into the buffer to get the address it will run at. */
	unsigned long bias;
};

#define emit(e, ...)						\
do {								\
	const u8 bytes[] = { __VA_ARGS__ };			\
								\
	memcpy((e)->next, bytes, sizeof(bytes));		\
	(e)->next += sizeof(bytes);				\
} while (0)

static void emit_u32(struct emitter *e, u32 value)
{
	put_unaligned_le32(value, e->next);
	e->next += sizeof(value);
}

/* Emit the displacement to @dest. It must be the last field of its instruction. */
static void emit_rel32(struct emitter *e, unsigned long dest)
{
	emit_u32(e, dest - ((unsigned long)e->next + e->bias + sizeof(u32)));
}

static void emit_jump(struct emitter *e, unsigned long dest)
{
	pibe_write_jump(e->next, (void *)((unsigned long)e->next + e->bias), (void *)dest);
	e->next += PIBE_JUMP_SIZE;
}

static void emit_compare(struct emitter *e, unsigned long target)
{
	int reg = e->sw->reg;

	if (reg == PIBE_RETURN)
		emit(e, REX_W(0, SP), 0x81, MODRM(MOD_MEMORY, GROUP1_CMP, SP), SIB_SP);
	else
		emit(e, REX_W(0, reg), 0x81, MODRM(MOD_REGISTER, GROUP1_CMP, reg));
	emit_u32(e, target);
}

/*
 * Emit a guard: a CMOVNE of the poison into each of @registers. The moves take
 * effect only while the CPU speculates past a JNE that it should have taken.
 *
 * If %r11 is dead, the poison is put there as an immediate, which is quicker.
 * Otherwise the first register loads it from memory and passes it on.
 */
static void emit_guard(struct emitter *e, unsigned long registers, bool r11_is_dead)
{
	int source = R11, reg;

	if (r11_is_dead) {
		emit(e, REX_W(0, source), 0xc7, MODRM(MOD_REGISTER, 0, source));
		emit_u32(e, (u32)PIBE_POISON);
	} else {
		source = registers & BIT(SP) ? SP : __ffs(registers);
		registers &= ~BIT(source);
		emit(e, REX_W(source, 0), 0x0f, 0x40 | CC_NOT_EQUAL,
		     MODRM(MOD_MEMORY, source, RM_RIP));
		emit_rel32(e, e->sw->poison);
	}

	for_each_set_bit(reg, &registers, R15 + 1)
		emit(e, REX_W(reg, source), 0x0f, 0x40 | CC_NOT_EQUAL,
		     MODRM(MOD_REGISTER, reg, source));
}

/*
 * Emit one arm: a compare, the guard, and a jump to the target. If the compare
 * fails, the code after the arm runs, and can still use the flags.
 */
static void emit_arm(struct emitter *e, const struct pibe_arm *arm)
{
	u8 *body;

	emit_compare(e, arm->target);
	emit(e, 0x70 | CC_NOT_EQUAL, 0);
	body = e->next;

	if (e->sw->reg == PIBE_RETURN) {
		emit_guard(e, arm->all_registers ? FULL_GUARD : RETURN_GUARD, !arm->all_registers);
		memcpy(e->next, &(u64){ PIBE_DROP_RETURN }, PIBE_DROP_RETURN_SIZE);
		e->next += PIBE_DROP_RETURN_SIZE;
	} else {
		emit_guard(e, CALL_GUARD, e->sw->reg == R11);
	}
	emit_jump(e, arm->target);
	body[-1] = e->next - body;
}

/*
 * Returns the index of the arm that has half of the weight below it, adjusted
 * so that at least two arms remain on each side.
 */
static unsigned int find_median(const struct pibe_arm *arms, unsigned int count, u64 total)
{
	unsigned int median = 0;
	u64 below = arms[0].weight;

	while (2 * below < total)
		below += arms[++median].weight;
	return clamp(median, 2U, count - 3);
}

/*
 * Emit a search of @arms, which are sorted by address. While one arm is much
 * likelier than the rest, it is tested first. Otherwise the arms are split in
 * two by weight, as in a binary search. Only the upper half recurses, and
 * weights have 16 bits, so the recursion is shallow.
 */
static void emit_search(struct emitter *e, struct pibe_arm *arms, unsigned int count)
{
	while (count) {
		unsigned int pick = 0;
		u8 *skip_above;
		u64 total = 0;

		for (unsigned int i = 0; i < count; i++) {
			total += arms[i].weight;
			if (arms[i].weight > arms[pick].weight)
				pick = i;
		}

		if (count < PIBE_MIN_TREE_ARMS || 4ULL * arms[pick].weight >= total) {
			emit_arm(e, &arms[pick]);
			count--;
			memmove(&arms[pick], &arms[pick + 1], (count - pick) * sizeof(*arms));
			continue;
		}

		pick = find_median(arms, count, total);
		emit_arm(e, &arms[pick]);
		emit(e, 0x0f, 0x80 | CC_BELOW, 0, 0, 0, 0);
		skip_above = e->next;
		emit_search(e, &arms[pick + 1], count - pick - 1);
		put_unaligned_le32(e->next - skip_above, skip_above - sizeof(u32));
		count = pick;
	}
	emit_jump(e, e->sw->thunk);
}

static int compare_targets(const void *a, const void *b)
{
	const struct pibe_arm *left = a, *right = b;

	return (left->target > right->target) - (left->target < right->target);
}

/**
 * pibe_emit_switch() - write the stub of a switch
 * @code: the buffer; "plan.h" gives its size
 * @address: where the stub will run
 * @sw: the switch, whose arms are used up
 *
 * The stub changes the flags. On a hit it also changes %r11, if that held the
 * target or the return is by the C calling convention.
 *
 * Return: the size of the stub.
 */
size_t pibe_emit_switch(u8 *code, unsigned long address, struct pibe_switch *sw)
{
	struct emitter e = { .sw = sw, .next = code, .bias = address - (unsigned long)code };

	sort(sw->arms, sw->nr_arms, sizeof(*sw->arms), compare_targets, NULL);
	emit_search(&e, sw->arms, sw->nr_arms);
	return e.next - code;
}
EXPORT_SYMBOL_IF_KUNIT(pibe_emit_switch);
