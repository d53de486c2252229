/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _UM_PIBE_BENCH_H
#define _UM_PIBE_BENCH_H

#include <linux/types.h>
#include <asm/unistd.h>

#define NR_OPERATIONS	10
#define MAX_STEPS	2

/* One system call, and the result that it must give. */
struct step {
	long nr;
	long args[6];
	long result;
};

/*
 * An operation is a table of system calls and not a function. All of them then
 * enter the kernel from one place, as they would from user space, and the
 * optimiser cannot tell one caller from another.
 */
struct operation {
	const char *name;
	unsigned int nr_steps;
	struct step steps[MAX_STEPS];
};

extern struct operation operations[NR_OPERATIONS];

void prepare_operations(void);
long enter_kernel(const struct step *step);
long checked_call(const struct step *step);

/* Makes a system call for the set-up, and panics if it fails. */
#define must(name, ...) checked_call(&(struct step){ __NR_##name, { __VA_ARGS__ } })

/*
 * Writes to the standard output of the host process that this kernel runs as.
 */
void print(const char *text);

void start_counting(void);
void print_profile(void);

#endif /* _UM_PIBE_BENCH_H */
