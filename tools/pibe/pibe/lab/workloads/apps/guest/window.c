// SPDX-License-Identifier: GPL-2.0
/*
 * Preloaded into a benchmark's client, this puts the counter's markers around a
 * fixed amount of its work, however long that takes. The work is measured in
 * calls of the C library's function CALL, by all of the client's processes.
 *
 *   WINDOW_CALLS  how many calls lie between the markers
 *   WINDOW_FORKS  no call counts until the client has forked so often
 *
 * A quarter as many calls come first, to warm up. After the second marker the
 * client's process group is killed.
 */

#include <dlfcn.h>
#include <err.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../../marker.h"

#define SETTLE_MICROSECONDS 1000

/*
 * This type can stand for any function that takes up to six integers or
 * pointers.
 */
typedef long function(long, long, long, long, long, long);

static long window_calls, forks_left;
static atomic_long *calls;

static long setting(const char *name)
{
	const char *text = getenv(name);

	if (!text)
		errx(2, "%s is not set", name);
	return atol(text);
}

static void count_fork(void)
{
	forks_left--;
}

__attribute__((constructor)) static void prepare(void)
{
	window_calls = setting("WINDOW_CALLS");
	forks_left = setting("WINDOW_FORKS");
	/* The programs that the client executes are part of its work. */
	unsetenv("LD_PRELOAD");
	pthread_atfork(count_fork, NULL, NULL);
	calls = mmap(NULL, sizeof(*calls), PROT_READ | PROT_WRITE,
		     MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (calls == MAP_FAILED)
		err(2, "mmap");
}

static void count_call(void)
{
	long warm_up = window_calls / 4;
	long earlier = atomic_fetch_add(calls, 1);

	if (earlier == warm_up / 2) {
		/*
		 * LMBench's child polls until its parent has run. Let the
		 * parent run now, so that the polling ends before the window.
		 */
		usleep(SETTLE_MICROSECONDS);
	} else if (earlier == warm_up) {
		MARK(MARKER_START);
	} else if (earlier == warm_up + window_calls) {
		MARK(MARKER_STOP);
		killpg(0, SIGKILL);
	}
}

function intercept __asm__(CALL);

long intercept(long a, long b, long c, long d, long e, long f)
{
	static function *original;

	if (!original)
		original = (function *)dlsym(RTLD_NEXT, CALL);
	/* Another library's constructor may run before ours. */
	if (calls && forks_left <= 0)
		count_call();
	return original(a, b, c, d, e, f);
}
