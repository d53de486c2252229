// SPDX-License-Identifier: GPL-2.0
/*
 * Time each operation, and a shuffled mix of them, then halt. Each line printed
 * has a name and the cycles of its quickest burst, which is the one that the
 * host disturbed least.
 */
#include <linux/delay.h>
#include <linux/init.h>
#include <linux/minmax.h>
#include <linux/prandom.h>
#include <linux/reboot.h>
#include <linux/sched.h>
#include <asm/syscall.h>
#include <os.h>
#include <sysdep/syscalls.h>

#include "bench.h"

#define HOST_STDOUT	1
#define ROUNDS		8
#define BURSTS		12
#define BURST_LENGTH	200
/* The mix is longer than any sequence that a branch predictor can memorise. */
#define MIX_LENGTH	20000
#define TRAINING_LENGTH	10000
#define LEARNING_EPOCHS	10
#define LEARNING_LENGTH	1000

static u8 sequence[MIX_LENGTH];

/*
 * This takes the place of the x86 entry code: every system call goes through
 * this one function, which is never inlined.
 */
noinline long enter_kernel(const struct step *step)
{
	const long *arg = step->args;

	return sys_call_table[step->nr](arg[0], arg[1], arg[2], arg[3], arg[4], arg[5]);
}

long checked_call(const struct step *step)
{
	long result = enter_kernel(step);

	if (result < 0)
		panic("pibe: system call %ld failed with %ld\n", step->nr, result);
	return result;
}

static __always_inline u64 read_cycles(void)
{
	u32 low, high;

	asm volatile("lfence; rdtsc; lfence" : "=a" (low), "=d" (high) : : "memory");
	return (u64)high << 32 | low;
}

static noinline u64 run_sequence(unsigned int length)
{
	u64 start = read_cycles();

	for (unsigned int i = 0; i < length; i++) {
		const struct operation *op = &operations[sequence[i]];

		for (const struct step *step = op->steps; step < op->steps + op->nr_steps; step++) {
			if (unlikely(enter_kernel(step) != step->result))
				panic("pibe: %s gave a wrong result\n", op->name);
		}
	}
	return read_cycles() - start;
}

static u64 time_operation(unsigned int op)
{
	u64 best = U64_MAX;

	memset(sequence, op, BURST_LENGTH);
	for (int burst = 0; burst < BURSTS; burst++)
		best = min(best, run_sequence(BURST_LENGTH));
	return best;
}

/*
 * The seed is fixed, so every kernel is timed on the same order. No training
 * run uses that order.
 */
static u64 time_mix(void)
{
	struct rnd_state random;

	prandom_seed_state(&random, 1);
	for (int i = 0; i < MIX_LENGTH; i++)
		sequence[i] = prandom_u32_state(&random) % NR_OPERATIONS;
	return run_sequence(MIX_LENGTH);
}

void print(const char *text)
{
	if (os_write_file(HOST_STDOUT, text, strlen(text)) != strlen(text))
		panic("pibe: cannot write to standard output\n");
}

static void print_result(const char *name, u64 cycles, unsigned int length)
{
	char line[64];

	snprintf(line, sizeof(line), "\nresult: %s %llu %u\n", name, cycles, length);
	print(line);
}

static void measure(void)
{
	u64 best[NR_OPERATIONS], best_mix = U64_MAX;

	memset64(best, U64_MAX, NR_OPERATIONS);
	for (int round = 0; round < ROUNDS; round++) {
		for (int op = 0; op < NR_OPERATIONS; op++)
			best[op] = min(best[op], time_operation(op));
		best_mix = min(best_mix, time_mix());
		/* Let RCU and the timers catch up. */
		msleep(20);
	}

	for (int op = 0; op < NR_OPERATIONS; op++)
		print_result(operations[op].name, best[op], BURST_LENGTH);
	print_result("mix", best_mix, MIX_LENGTH);
}

static void run_each(unsigned int length)
{
	for (int op = 0; op < NR_OPERATIONS; op++) {
		memset(sequence, op, length);
		run_sequence(length);
	}
}

static void train(void)
{
	start_counting();
	run_each(TRAINING_LENGTH);
	print_profile();
}

/*
 * Let a JumpSwitch kernel learn its targets before it is timed. It is booted
 * with short epochs, and its learner runs during the sleeps.
 */
static void learn(void)
{
	for (int epoch = 0; epoch < LEARNING_EPOCHS; epoch++) {
		run_each(LEARNING_LENGTH);
		msleep(30);
	}
}

static int __init run_benchmark(void)
{
	prepare_operations();
	if (IS_ENABLED(CONFIG_PIBE_JUMPSWITCH))
		learn();
	if (IS_ENABLED(CONFIG_PIBE_PROFILE))
		train();
	else
		measure();
	kernel_halt();
	return 0;
}
late_initcall_sync(run_benchmark);
