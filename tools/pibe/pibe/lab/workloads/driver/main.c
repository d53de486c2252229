// SPDX-License-Identifier: GPL-2.0
/*
 * Run suites of kernel operations inside a guest, each operation a fixed number
 * of times between two markers. Prints "SUITE TEST ITERATIONS" for each.
 *
 * Usage: driver DIVISOR SUITE...
 *
 * DIVISOR shortens the run by that factor.
 */

#include <err.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../marker.h"
#include "driver.h"

/* Long enough for RCU and the work queues to free what a test left behind. */
#define SETTLE_MICROSECONDS 200000

static const struct {
	const char *suite;
	const struct test *tests;
} tables[] = {
#ifdef CONTAINERS
	{ "containers", container_tests },
#else
	{ "lmbench", lmbench_tests },
	{ "held-out", held_out_tests },
	{ "general", general_file_tests },
	{ "general", general_ipc_tests },
	{ "general", general_task_tests },
	{ "lmbench-unseen", lmbench_unseen_tests },
#endif
};

static void repeat(const struct test *test, unsigned int iterations)
{
	while (iterations--)
		test->operation();
}

static void run_test(const struct test *test, unsigned int iterations)
{
	pid_t child = CHECK(fork());

	if (!child) {
		/* Errors then start with the name of the test. */
		program_invocation_short_name = (char *)test->name;
		CHECK(setpgid(0, 0));
		if (test->setup)
			test->setup();
		repeat(test, iterations / 8 + 1);
		MARK(MARKER_START);
		repeat(test, iterations);
		MARK(MARKER_STOP);
		/*
		 * Kill the test's servers first, or they would fail when their
		 * client exits.
		 */
		signal(SIGTERM, SIG_IGN);
		CHECK(kill(0, SIGTERM));
		_exit(0);
	}
	reap(child);
	usleep(SETTLE_MICROSECONDS);
}

static void run_suite(const char *suite, unsigned int divisor)
{
	bool found = false;

	for (size_t i = 0; i < sizeof(tables) / sizeof(*tables); i++) {
		if (strcmp(tables[i].suite, suite))
			continue;
		found = true;
		for (auto test = tables[i].tests; test->name; test++) {
			unsigned int iterations =
				(test->iterations + divisor - 1) / divisor;

			run_test(test, iterations);
			printf("%s %s %u\n", suite, test->name, iterations);
			fflush(stdout);
		}
	}
	if (!found)
		errx(2, "no suite is called %s", suite);
}

int main(int argc, char **argv)
{
	int divisor = argc > 2 ? atoi(argv[1]) : 0;

	if (divisor < 1)
		errx(2, "usage: driver DIVISOR SUITE...");
	for (int i = 2; i < argc; i++)
		run_suite(argv[i], divisor);
	return 0;
}
