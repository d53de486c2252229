// SPDX-License-Identifier: GPL-2.0
/*
 * Runs each generated program in a process of its own, and prints a line that
 * starts with its seed. The optimiser never sees this file.
 */
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "program.h"

#define CPU_SECONDS 2

extern const struct program __start_programs[], __stop_programs[];

/* Inputs/tracer.c has these two. */
void attach(void *function);
extern word calls_seen[];

static word trace, spare[WORDS];
word *lent = spare;

asm(".globl triple\n"
    "triple: leaq 1(%rax,%rax,2), %rax\n"
    "ret");

void __pibe_count_target(const void *site, const void *target)
{
}

word note(word value)
{
	/* The result is not the trace itself, which would cancel out if it came back. */
	trace = (trace + value + 1) * 0x9e3779b97f4a7c15;
	trace ^= trace >> 29;
	return trace >> 7;
}

word touch(word *words)
{
	for (int i = 0; i < WORDS; i++)
		words[i] = note(words[i]);
	return words[0];
}

word touch_lent(void)
{
	return touch(lent);
}

void scribble(void)
{
	word frame[64];

	memset(frame, 0xa5, sizeof(frame));
	asm volatile("" : : "r" (frame) : "memory");
}

int main(void)
{
	const struct rlimit cpu = { CPU_SECONDS, CPU_SECONDS }, none = { 0, 0 };

	setlinebuf(stdout);
	for (const struct program *p = __start_programs; p < __stop_programs; p++) {
		pid_t child = fork();
		int status;

		if (!child) {
			setrlimit(RLIMIT_CPU, &cpu);
			setrlimit(RLIMIT_CORE, &none);
			for (int i = 0; p->traced[i]; i++)
				attach(p->traced[i]);
			note(p->run());
			printf("%lu prints %lx %lx, calls %lu %lu %lu\n", p->seed, trace, sink,
			       calls_seen[0], calls_seen[1], calls_seen[2]);
			_exit(0);
		}
		if (child < 0 || waitpid(child, &status, 0) < 0)
			return 1;
		if (status)
			printf("%lu dies of signal %d\n", p->seed, WTERMSIG(status));
	}
	return 0;
}
