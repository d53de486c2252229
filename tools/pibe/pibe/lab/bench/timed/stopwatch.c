// SPDX-License-Identifier: GPL-2.0
/*
 * Time the driver's LMBench tests on a real CPU. For each test, print "TEST
 * NANOSECONDS", the median time of one operation over several bursts.
 */

#include <cpuid.h>
#include <err.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "paths.h"

#define BURSTS 5
#define HYPERVISOR_LEAF 0x40000000

static void refuse_emulation(void)
{
	unsigned int leaves, name[3];

	__cpuid(HYPERVISOR_LEAF, leaves, name[0], name[1], name[2]);
	if (!memcmp(name, "TCGTCGTCGTCG", sizeof(name)))
		errx(1, "this CPU is emulated, so its times mean nothing");
}

static double now(void)
{
	struct timespec time;

	CHECK(clock_gettime(CLOCK_MONOTONIC, &time));
	return time.tv_sec * 1e9 + time.tv_nsec;
}

static double time_burst(const struct test *test)
{
	double start = now();

	for (unsigned int i = 0; i < test->iterations; i++)
		test->operation();
	return (now() - start) / test->iterations;
}

static int ascending(const void *a, const void *b)
{
	return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b);
}

[[noreturn]] static void print_median(const struct test *test)
{
	double times[BURSTS];

	program_invocation_short_name = (char *)test->name;
	CHECK(setpgid(0, 0));
	if (test->setup)
		test->setup();
	time_burst(test);
	for (int i = 0; i < BURSTS; i++)
		times[i] = time_burst(test);
	qsort(times, BURSTS, sizeof(*times), ascending);
	CHECK(dprintf(STDOUT_FILENO, "%s %.3f\n", test->name,
		      times[BURSTS / 2]));

	/*
	 * Kill the test's servers first, or they would fail when their client
	 * exits.
	 */
	signal(SIGTERM, SIG_IGN);
	CHECK(kill(0, SIGTERM));
	_exit(0);
}

int main(void)
{
	refuse_emulation();
	for (auto test = lmbench_tests; test->name; test++) {
		pid_t child = CHECK(fork());
		siginfo_t ended;

		if (!child)
			print_median(test);
		/* A test that failed has left its servers running. */
		CHECK(waitid(P_PID, child, &ended, WEXITED | WNOWAIT));
		kill(-child, SIGKILL);
		reap(child);
	}
	return 0;
}
