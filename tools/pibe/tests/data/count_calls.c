// SPDX-License-Identifier: GPL-2.0
/*
 * Run the steps of a fixed workload, and print how many calls a tracer saw in
 * each, as "STEP COUNT...", with one count for each round.
 *
 * Usage: count_calls buffer|bpf|mark ROUNDS [STOP]
 *
 * "buffer" counts the events in the trace buffer, and "bpf" reads the counter
 * of with_probe. "mark" counts nothing, but calls getpgrp() before each step
 * and getsid() after it, which triggers can use to start and stop tracing. The
 * step STOP, and those after it, are left out.
 *
 * The guest must have one CPU, whose clock follows its instructions. Each step
 * starts just after a timer tick and ends before the next, so the counts hold
 * the step's own calls and no interrupt's.
 */
#include <bpf/bpf.h>
#include <err.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "count_calls.h"

#define STATISTICS "/sys/kernel/tracing/per_cpu/cpu0/stats"
#define ATTEMPTS 3
/* Long enough for RCU to free what the previous step left behind. */
#define SETTLE_MICROSECONDS 40000

static int statistics;
/* This returns the number of calls so far. A step follows if @starting. */
static long (*take_reading)(bool starting);

static long read_buffer(bool)
{
	char text[256] = {};
	long entries, overwritten;

	CHECK(pread(statistics, text, sizeof(text) - 1, 0));
	EXPECT(sscanf(text, "entries: %ld overrun: %ld", &entries,
		      &overwritten) == 2);
	return entries + overwritten;
}

static long read_bpf(bool)
{
	long count;

	CHECK(bpf_map_lookup_elem(COUNTER_FD, &(int){ 0 }, &count));
	return count;
}

static long mark(bool starting)
{
	CHECK(starting ? getpgrp() : getsid(0));
	return 0;
}

static void choose_counter(const char *name)
{
	if (!strcmp(name, "buffer")) {
		statistics = CHECK(open(STATISTICS, O_RDONLY));
		take_reading = read_buffer;
	} else if (!strcmp(name, "bpf")) {
		take_reading = read_bpf;
	} else {
		EXPECT(!strcmp(name, "mark"));
		take_reading = mark;
	}
}

static long current_tick(void)
{
	struct timespec now;

	CHECK(clock_gettime(CLOCK_MONOTONIC_COARSE, &now));
	return now.tv_nsec;
}

static long measure(const struct test *step)
{
	for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
		long tick, first, before, after;

		usleep(SETTLE_MICROSECONDS);
		/* Kernel threads that the same tick has woken go first. */
		sched_yield();
		tick = current_tick();
		/*
		 * The first reading takes the page faults that follow a fork.
		 * The next two show what a reading itself adds to the count.
		 */
		take_reading(false);
		first = take_reading(false);
		before = take_reading(true);
		step->operation();
		after = take_reading(false);
		if (current_tick() == tick)
			return (after - before) - (before - first);
	}
	errx(1, "the step %s takes longer than a tick", step->name);
}

int main(int argc, char **argv)
{
	EXPECT(argc == 3 || argc == 4);
	choose_counter(argv[1]);
	for (auto step = steps; step->name; step++) {
		if (argv[3] && !strcmp(step->name, argv[3]))
			break;
		if (step->setup)
			step->setup();
		step->operation();
		printf("%s", step->name);
		for (int round = atoi(argv[2]); round > 0; round--)
			printf(" %ld", measure(step));
		printf("\n");
	}
	return 0;
}
