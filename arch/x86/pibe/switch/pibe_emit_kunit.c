// SPDX-License-Identifier: GPL-2.0
/*
 * The switch emitter. An interpreter runs its stubs, since unlike a CPU it can
 * be told which way to mispredict, and shows the registers afterwards.
 */
#include <kunit/test.h>
#include <linux/bitops.h>
#include <linux/log2.h>
#include <linux/module.h>
#include <linux/pgtable.h>
#include <linux/prandom.h>
#include <linux/sched.h>
#include <linux/sizes.h>
#include <linux/unaligned.h>
#include <asm/fixmap.h>

#include "plan.h"
#include "switch.h"

enum { AX, CX, DX, BX, SP, BP, SI, DI, R8, R9, R10, R11, R12, R13, R14, R15, NR_REGISTERS };

#define RESULTS		(BIT(AX) | BIT(DX))
#define CALLEE_SAVED	(BIT(BX) | BIT(BP) | BIT(R12) | BIT(R13) | BIT(R14) | BIT(R15))
#define ARGUMENTS	(BIT(DI) | BIT(SI) | BIT(DX) | BIT(CX) | BIT(R8) | BIT(R9))

/* Targets lie on both sides of the stub, and none can equal these. */
#define TARGETS_START	0xffffffff81000000UL
#define TARGETS_SIZE	SZ_32M
#define STUB_ADDRESS	(TARGETS_START + TARGETS_SIZE / 2)
#define STUB_ROOM	SZ_256K
#define THUNK_ADDRESS	(STUB_ADDRESS - 64)
#define POISON_ADDRESS	(TARGETS_START + 2 * TARGETS_SIZE)

struct fixture {
	struct rnd_state random;
	int reg;
	unsigned int nr_arms;
	/* The emitter uses up its copy. */
	struct pibe_arm arms[PIBE_MAX_ARMS], copy[PIBE_MAX_ARMS];
	size_t size;
	u8 code[STUB_ROOM];
};

struct cpu {
	unsigned long regs[NR_REGISTERS];
	unsigned long return_address;
	unsigned long ip;
	/* The operands of the last compare stand for the flags. */
	unsigned long left, right;
	unsigned int compares;
};

static struct cpu initial_cpu(const struct fixture *f, unsigned long value)
{
	struct cpu cpu = { .ip = STUB_ADDRESS };

	for (int reg = 0; reg < NR_REGISTERS; reg++)
		cpu.regs[reg] = SZ_4K * (reg + 1);
	*(f->reg == PIBE_RETURN ? &cpu.return_address : &cpu.regs[f->reg]) = value;
	return cpu;
}

static long imm32(const u8 *field)
{
	return get_unaligned((s32 *)field);
}

static bool holds(u8 opcode, unsigned long left, unsigned long right)
{
	return (opcode & 0xf) == 0x2 ? left < right : left != right;
}

/* Returns the length of the 64-bit instruction at @p, or 0 if no stub should hold it. */
static int execute_wide(struct cpu *cpu, const u8 *p)
{
	int rex_r = p[0] & 4 ? 8 : 0, rex_b = p[0] & 1 ? 8 : 0;

	if (!memcmp(p, "\x48\x8d\x64\x24\x08", 5)) {
		cpu->regs[SP] += 8;
		return 5;
	}
	if (!memcmp(p, "\x48\x81\x3c\x24", 4)) {
		cpu->left = cpu->return_address;
		cpu->right = imm32(p + 4);
		cpu->compares++;
		return 8;
	}
	if (p[1] == 0x81 && (p[2] & 0xf8) == 0xf8) {
		cpu->left = cpu->regs[rex_b | (p[2] & 7)];
		cpu->right = imm32(p + 3);
		cpu->compares++;
		return 7;
	}
	if (p[1] == 0xc7 && (p[2] & 0xf8) == 0xc0) {
		cpu->regs[rex_b | (p[2] & 7)] = imm32(p + 3);
		return 7;
	}
	if (p[1] == 0x0f && p[2] == 0x45) {
		unsigned long *to = &cpu->regs[rex_r | (p[3] >> 3 & 7)];
		bool moves = cpu->left != cpu->right;

		if (p[3] >> 6 == 3) {
			*to = moves ? cpu->regs[rex_b | (p[3] & 7)] : *to;
			return 4;
		}
		if ((p[3] & 0xc7) == 0x05 && cpu->ip + 8 + imm32(p + 4) == POISON_ADDRESS) {
			*to = moves ? PIBE_POISON : *to;
			return 8;
		}
	}
	return 0;
}

/*
 * Run the stub on @value, but take each branch as if the value were @predicted.
 * An unknown instruction, a backward branch, or a jump that no INT3 follows,
 * ends the run inside the stub.
 */
static struct cpu run(const struct fixture *f, unsigned long value, unsigned long predicted)
{
	struct cpu cpu = initial_cpu(f, value);

	while (cpu.ip - STUB_ADDRESS < f->size) {
		const u8 *p = &f->code[cpu.ip - STUB_ADDRESS];
		long advance = 0;

		if (p[0] == 0xe9 && p[5] == 0xcc) {
			cpu.ip += 5 + imm32(p + 1);
			break;
		}
		if (p[0] == 0x72 || p[0] == 0x75)
			advance = 2 + (holds(p[0], predicted, cpu.right) ? (s8)p[1] : 0);
		else if (p[0] == 0x0f && (p[1] == 0x82 || p[1] == 0x85))
			advance = 6 + (holds(p[1], predicted, cpu.right) ? imm32(p + 2) : 0);
		else if ((p[0] & 0xf8) == 0x48)
			advance = execute_wide(&cpu, p);

		if (advance <= 0)
			break;
		cpu.ip += advance;
	}
	return cpu;
}

static bool is_target(const struct fixture *f, unsigned long value)
{
	for (unsigned int i = 0; i < f->nr_arms; i++) {
		if (f->arms[i].target == value)
			return true;
	}
	return false;
}

static bool hits(const struct fixture *f, const struct pibe_arm *arm)
{
	struct cpu want = initial_cpu(f, arm->target), got = run(f, arm->target, arm->target);
	bool r11_is_dead = f->reg == PIBE_RETURN ? !arm->all_registers : f->reg == R11;

	if (f->reg == PIBE_RETURN)
		want.regs[SP] += 8;
	if (r11_is_dead)
		want.regs[R11] = PIBE_POISON;
	return got.ip == arm->target && !memcmp(got.regs, want.regs, sizeof(want.regs));
}

static bool misses(const struct fixture *f, unsigned long value)
{
	struct cpu want = initial_cpu(f, value), got = run(f, value, value);

	return got.ip == THUNK_ADDRESS && !memcmp(got.regs, want.regs, sizeof(want.regs));
}

static bool is_guarded(const struct fixture *f, const struct pibe_arm *arm, unsigned long value)
{
	struct cpu cpu = run(f, value, arm->target);
	unsigned long named = ARGUMENTS;
	int reg;

	if (f->reg == PIBE_RETURN) {
		named = arm->all_registers ? GENMASK(R15, AX) : RESULTS | CALLEE_SAVED | BIT(SP);
		cpu.regs[SP] -= 8;
	}
	for_each_set_bit(reg, &named, NR_REGISTERS) {
		if (cpu.regs[reg] != PIBE_POISON)
			return false;
	}
	return cpu.ip == arm->target;
}

/* Returns what is wrong with the stub, or "". */
static const char *find_fault(const struct fixture *f)
{
	for (unsigned int i = 0; i < f->nr_arms; i++) {
		const struct pibe_arm *arm = &f->arms[i];
		const unsigned long others[] = {
			arm->target - 1, arm->target + 1, arm->target ^ BIT(32), (u32)arm->target,
			0, ULONG_MAX, f->arms[(i + 1) % f->nr_arms].target,
		};

		if (!hits(f, arm))
			return "a hit goes wrong";

		for (int k = 0; k < ARRAY_SIZE(others); k++) {
			if (!misses(f, others[k]) && !is_target(f, others[k]))
				return "a miss goes wrong";
			if (others[k] != arm->target && !is_guarded(f, arm, others[k]))
				return "an arm is unguarded";
		}
	}
	return "";
}

static size_t size_bound(const struct fixture *f)
{
	size_t size = PIBE_STUB_END_SIZE;

	for (unsigned int i = 0; i < f->nr_arms; i++) {
		if (f->reg != PIBE_RETURN)
			size += PIBE_CALL_ARM_SIZE;
		else if (f->arms[i].all_registers)
			size += PIBE_RETURN_ARM_SIZE + PIBE_ALL_REGISTERS_SIZE;
		else
			size += PIBE_RETURN_ARM_SIZE;
	}
	return size + (f->nr_arms >= PIBE_MIN_TREE_ARMS ? f->nr_arms * PIBE_TREE_SIZE : 0);
}

enum weights { FLAT, UNIFORM, ZIPF, HALVING, ONE_HEAVY, TWO_LEVELS };

static const struct shape_case {
	const char *name;
	enum weights shape;
} shape_cases[] = {
	{ "flat", FLAT }, { "uniform", UNIFORM }, { "Zipf", ZIPF }, { "halving", HALVING },
	{ "one heavy", ONE_HEAVY }, { "two levels", TWO_LEVELS },
};

KUNIT_ARRAY_PARAM_DESC(weights, shape_cases, name);

static u32 random_below(struct fixture *f, u32 limit)
{
	return prandom_u32_state(&f->random) % limit;
}

/* From 1 to U16_MAX, as in a plan. */
static unsigned int weight_of(struct fixture *f, enum weights shape, unsigned int rank)
{
	switch (shape) {
	case UNIFORM:
		return 1 + random_below(f, U16_MAX);
	case ZIPF:
		return U16_MAX / (rank + 1);
	case HALVING:
		return U16_MAX >> min(rank, 15U);
	case ONE_HEAVY:
		return rank ? 1 : U16_MAX;
	case TWO_LEVELS:
		return random_below(f, 8) ? 1 : U16_MAX;
	default:
		return U16_MAX;
	}
}

static void emit_stub(struct fixture *f)
{
	struct pibe_switch sw = {
		.reg = f->reg,
		.thunk = THUNK_ADDRESS,
		.poison = POISON_ADDRESS,
		.arms = f->copy,
		.nr_arms = f->nr_arms,
	};

	memcpy(f->copy, f->arms, f->nr_arms * sizeof(*f->arms));
	f->size = pibe_emit_switch(f->code, STUB_ADDRESS, &sw);
}

static void emit_random(struct fixture *f, int reg, unsigned int nr_arms, enum weights shape)
{
	f->reg = reg;
	f->nr_arms = 0;
	while (f->nr_arms < nr_arms) {
		unsigned long target = TARGETS_START + random_below(f, TARGETS_SIZE);

		/* Neighbours show a search that is off by one. */
		if (f->nr_arms && !random_below(f, 8))
			target = f->arms[f->nr_arms - 1].target + 1;
		if (is_target(f, target) || target - THUNK_ADDRESS < 2 * STUB_ROOM)
			continue;

		f->arms[f->nr_arms] = (struct pibe_arm){
			.target = target,
			.weight = weight_of(f, shape, f->nr_arms),
			.all_registers = !random_below(f, 4),
		};
		f->nr_arms++;
	}
	emit_stub(f);
}

static void emit_one_arm(struct fixture *f, int reg, bool all_registers)
{
	f->reg = reg;
	f->nr_arms = 1;
	f->arms[0] = (struct pibe_arm){ TARGETS_START + SZ_4K, 1, all_registers };
	emit_stub(f);
}

static void check_random(struct kunit *test, int reg, unsigned int nr_arms, enum weights shape)
{
	struct fixture *f = test->priv;

	emit_random(f, reg, nr_arms, shape);
	KUNIT_ASSERT_LE_MSG(test, f->size, size_bound(f), "register %d, %u arms", reg, nr_arms);
	KUNIT_ASSERT_STREQ_MSG(test, find_fault(f), "", "register %d, %u arms", reg, nr_arms);
	cond_resched();
}

static void stubs_are_right(struct kunit *test)
{
	enum weights shape = ((const struct shape_case *)test->param_value)->shape;

	for (int reg = PIBE_RETURN; reg < NR_REGISTERS; reg++) {
		if (reg == SP)
			continue;
		for (unsigned int nr_arms = 1; nr_arms <= 3 * PIBE_MIN_TREE_ARMS; nr_arms++)
			check_random(test, reg, nr_arms, shape);
		check_random(test, reg, 1 + random_below(test->priv, PIBE_MAX_ARMS), shape);
	}
	check_random(test, PIBE_RETURN, PIBE_MAX_ARMS, shape);
	check_random(test, R11, PIBE_MAX_ARMS, shape);
}

/*
 * Each compare rules out a quarter of the weight at least, so three of them
 * halve it, until the arms that are left make a chain. Equal weights halve at once.
 */
static void compares_are_logarithmic(struct kunit *test)
{
	enum weights shape = ((const struct shape_case *)test->param_value)->shape;
	unsigned int per_halving = shape == FLAT ? 1 : 3;
	struct fixture *f = test->priv;

	for (unsigned int nr_arms = 8; nr_arms <= PIBE_MAX_ARMS; nr_arms *= 2) {
		unsigned long total = 0;

		emit_random(f, PIBE_RETURN, nr_arms, shape);
		for (unsigned int i = 0; i < nr_arms; i++)
			total += f->arms[i].weight;

		for (const struct pibe_arm *arm = f->arms; arm < f->arms + nr_arms; arm++) {
			unsigned int halvings = order_base_2(DIV_ROUND_UP(total, arm->weight));
			unsigned int compares = run(f, arm->target, arm->target).compares;

			KUNIT_ASSERT_LT(test, compares, per_halving * halvings + PIBE_MIN_TREE_ARMS);
			if (2 * arm->weight > total)
				KUNIT_ASSERT_EQ(test, compares, 1);
		}
	}
}

/* Every instruction of a stub is needed, so the checks must notice any that changes. */
static void damage_each_byte(struct kunit *test, int reg, bool all_registers)
{
	struct fixture *f = test->priv;

	emit_one_arm(f, reg, all_registers);
	KUNIT_ASSERT_STREQ(test, find_fault(f), "");

	for (size_t i = 0; i < f->size; i++) {
		f->code[i] ^= 0x08;
		KUNIT_EXPECT_STRNEQ_MSG(test, find_fault(f), "", "register %d, byte %zu", reg, i);
		f->code[i] ^= 0x08;
	}
}

static void a_damaged_stub_fails(struct kunit *test)
{
	damage_each_byte(test, PIBE_RETURN, false);
	damage_each_byte(test, PIBE_RETURN, true);
	damage_each_byte(test, AX, false);
	damage_each_byte(test, R11, false);
}

static void changing_a_live_r11_fails(struct kunit *test)
{
	struct fixture *f = test->priv;

	emit_one_arm(f, PIBE_RETURN, false);
	f->arms[0].all_registers = true;
	KUNIT_EXPECT_STREQ(test, find_fault(f), "a hit goes wrong");

	/* Without its REX.B bit, the compare reads %rbx. */
	emit_one_arm(f, R11, false);
	f->code[0] &= ~1;
	f->reg = BX;
	KUNIT_ASSERT_EQ(test, run(f, f->arms[0].target, f->arms[0].target).left, f->arms[0].target);
	KUNIT_EXPECT_STREQ(test, find_fault(f), "a hit goes wrong");
}

static bool is_mapped(unsigned long address)
{
	unsigned int level;
	pte_t *pte = lookup_address(address, &level);

	return pte && pte_present(*pte);
}

/* Code adds offsets of either sign to a pointer. */
static void poison_is_unmapped(struct kunit *test)
{
	KUNIT_ASSERT_TRUE(test, is_mapped((unsigned long)test));
	for (long offset = -SZ_1M; offset < SZ_1M; offset += PAGE_SIZE) {
		unsigned long address = PIBE_POISON + offset;

		KUNIT_ASSERT_GT(test, address, FIXADDR_TOP);
		KUNIT_ASSERT_FALSE_MSG(test, is_mapped(address), "%#lx", address);
	}
}

static int create_fixture(struct kunit *test)
{
	struct fixture *f = kunit_kzalloc(test, sizeof(*f), GFP_KERNEL);

	if (!f)
		return -ENOMEM;
	prandom_seed_state(&f->random, 1);
	test->priv = f;
	return 0;
}

static struct kunit_case pibe_emit_cases[] = {
	KUNIT_CASE_PARAM_ATTR(stubs_are_right, weights_gen_params, { .speed = KUNIT_SPEED_SLOW }),
	KUNIT_CASE_PARAM(compares_are_logarithmic, weights_gen_params),
	KUNIT_CASE(a_damaged_stub_fails),
	KUNIT_CASE(changing_a_live_r11_fails),
	KUNIT_CASE(poison_is_unmapped),
	{}
};

static struct kunit_suite pibe_emit_suite = {
	.name = "pibe_emit",
	.init = create_fixture,
	.test_cases = pibe_emit_cases,
};
kunit_test_suite(pibe_emit_suite);

MODULE_DESCRIPTION("KUnit tests for PIBE's switch emitter");
MODULE_IMPORT_NS(EXPORTED_FOR_KUNIT_TESTING);
MODULE_LICENSE("GPL");
