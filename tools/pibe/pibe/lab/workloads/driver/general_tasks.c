// SPDX-License-Identifier: GPL-2.0
/*
 * The tests of the suite "general" that use memory, processes, threads, signals
 * and time. The suite broadens the training run.
 */

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <sys/time.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "driver.h"

#define REGION_SIZE (8 * PAGE)

static void map_region(void)
{
	mapping = map_anonymous(REGION_SIZE);
	touch_pages(mapping, REGION_SIZE, PAGE);
}

static void allocate_and_free(void)
{
	map_region();
	CHECK(munmap(mapping, REGION_SIZE));
}

static void map_file(int flags)
{
	mapping = CHECK(
		mmap(NULL, REGION_SIZE, PROT_READ | PROT_WRITE, flags, fd, 0));
	(void)*(volatile char *)mapping;
	touch_pages(mapping, REGION_SIZE, 4 * PAGE);
	CHECK(munmap(mapping, REGION_SIZE));
}

static void map_file_three_ways(void)
{
	map_file(MAP_PRIVATE);
	map_file(MAP_SHARED);
	map_file(MAP_SHARED | MAP_POPULATE);
}

static void split_and_merge(void)
{
	CHECK(mprotect(mapping + PAGE, PAGE, PROT_READ));
	CHECK(mprotect(mapping + PAGE, PAGE, PROT_READ | PROT_WRITE));
}

static void discard_and_refault(void)
{
	CHECK(madvise(mapping, REGION_SIZE, MADV_DONTNEED));
	(void)*(volatile char *)mapping;
	touch_pages(mapping, REGION_SIZE, 2 * PAGE);
}

static void grow_and_shrink_heap(void)
{
	touch_pages(CHECK(sbrk(2 * PAGE)), 2 * PAGE, PAGE);
	CHECK(sbrk(-2 * PAGE));
}

static void spawn_program(void)
{
	char *arguments[] = { "true", NULL };
	siginfo_t info;
	pid_t child;

	EXPECT(!posix_spawn(&child, "/bin/true", NULL, NULL, arguments,
			    environ));
	CHECK(waitid(P_PID, child, &info, WEXITED));
}

static void *announce(void *)
{
	EXPECT(write(fd, buffer, 1) == 1);
	return NULL;
}

/*
 * A pipe takes the place of pthread_join(). That would use a futex, and futexes
 * are reserved for the suite "held-out".
 */
static void run_thread(void)
{
	pthread_t thread;

	EXPECT(!pthread_create(&thread, NULL, announce, NULL));
	EXPECT(!pthread_detach(thread));
	EXPECT(read(peer, buffer, 1) == 1);
}

static void *sleep_forever(void *)
{
	for (;;)
		pause();
}

/*
 * Once the descriptor table is shared, every use of a file takes a reference.
 */
static void open_file_with_thread(void)
{
	pthread_t thread;

	open_small_file();
	EXPECT(!pthread_create(&thread, NULL, sleep_forever, NULL));
}

static void use_shared_descriptor(void)
{
	struct stat status;

	CHECK(lseek(fd, 0, SEEK_SET));
	CHECK(read(fd, buffer, 64));
	CHECK(write(fd, buffer, 64));
	CHECK(fstat(fd, &status));
}

static void ask_identity(void)
{
	getpid();
	gettid();
	getuid();
	geteuid();
	getgid();
	getegid();
	getpgrp();
	umask(022);
}

static void ask_system(void)
{
	struct utsname name;
	struct sysinfo info;
	struct rlimit limit;

	CHECK(uname(&name));
	CHECK(sysinfo(&info));
	CHECK(getrlimit(RLIMIT_NOFILE, &limit));
	CHECK(prctl(PR_GET_NAME, buffer));
	CHECK(getrandom(buffer, 16, GRND_INSECURE));
}

static void ask_scheduler(void)
{
	cpu_set_t cpus;

	CHECK(sched_getaffinity(0, sizeof(cpus), &cpus));
	CHECK(sched_setaffinity(0, sizeof(cpus), &cpus));
	CHECK(sched_getscheduler(0));
	CHECK(setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0)));
}

static void read_clocks(void)
{
	struct timespec time;

	/* The C library would answer the first two from the vDSO. */
	CHECK(syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &time));
	CHECK(syscall(SYS_gettimeofday, &(struct timeval){}, NULL));
	CHECK(clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time));
}

static void nap(void)
{
	CHECK(usleep(100));
}

static void set_and_cancel_alarm(void)
{
	struct itimerval timer = { .it_value.tv_sec = 60 };

	CHECK(setitimer(ITIMER_REAL, &timer, NULL));
	alarm(0);
}

static void handle_signal(void)
{
	struct sigaction action = { .sa_handler = ignore_signal,
				    .sa_flags = SA_SIGINFO | SA_RESTART };

	CHECK(sigaction(SIGUSR2, &action, NULL));
}

static void raise_while_blocked(void)
{
	sigset_t all, old;

	sigfillset(&all);
	CHECK(sigprocmask(SIG_BLOCK, &all, &old));
	EXPECT(!raise(SIGUSR2));
	CHECK(sigprocmask(SIG_SETMASK, &old, NULL));
}

const struct test general_task_tests[] = {
	{ "anonymous_map", NULL, allocate_and_free, 50 },
	{ "file_map", open_small_file, map_file_three_ways, 20 },
	{ "mprotect", map_region, split_and_merge, 110 },
	{ "madvise", map_region, discard_and_refault, 120 },
	{ "brk", NULL, grow_and_shrink_heap, 90 },
	{ "spawn", NULL, spawn_program, 3 },
	{ "thread", open_pipe, run_thread, 50 },
	{ "threaded_io", open_file_with_thread, use_shared_descriptor, 220 },
	{ "identity", NULL, ask_identity, 310 },
	{ "system", NULL, ask_system, 310 },
	{ "scheduler", NULL, ask_scheduler, 340 },
	{ "clocks", NULL, read_clocks, 400 },
	{ "sleep", NULL, nap, 130 },
	{ "alarm", NULL, set_and_cancel_alarm, 500 },
	{ "signal_mask", handle_signal, raise_while_blocked, 200 },
	{},
};
