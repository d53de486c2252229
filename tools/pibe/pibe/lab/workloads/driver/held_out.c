// SPDX-License-Identifier: GPL-2.0
/*
 * Operations that show what a kernel does with work it was not trained on.
 * No training suite may make any system call that an operation here makes.
 */

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "driver.h"

/* epoll */

static int epoll;
static struct epoll_event readable = { .events = EPOLLIN };

static void open_filled_pipe(void)
{
	open_pipe();
	EXPECT(write(fd, buffer, PAGE) == PAGE);
}

static void open_epoll(void)
{
	open_filled_pipe();
	epoll = CHECK(epoll_create1(0));
}

static void add_and_remove_watch(void)
{
	CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, peer, &readable));
	CHECK(epoll_ctl(epoll, EPOLL_CTL_DEL, peer, NULL));
}

static void watch_pipe(void)
{
	open_epoll();
	CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, peer, &readable));
}

static void collect_event(void)
{
	struct epoll_event event;

	EXPECT(epoll_wait(epoll, &event, 1, 0) == 1);
}

/* Futexes */

static void wake_and_miss_wait(void)
{
	static int word;

	CHECK(syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, 1));
	EXPECT(syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 1, NULL) < 0 &&
	       errno == EAGAIN);
}

/* Timers */

static void open_timer(void)
{
	fd = CHECK(timerfd_create(CLOCK_MONOTONIC, 0));
}

static void rearm_timer(void)
{
	struct itimerspec time = { .it_value.tv_sec = 60 };

	CHECK(timerfd_settime(fd, 0, &time, NULL));
	CHECK(timerfd_gettime(fd, &time));
}

/* File locks */

static void lock_and_unlock(void)
{
	CHECK(flock(fd, LOCK_EX));
	CHECK(flock(fd, LOCK_UN));
}

/* File systems */

static void make_and_remove_directory(void)
{
	CHECK(mkdir("/tmp/directory", 0755));
	CHECK(rmdir("/tmp/directory"));
}

static void rename_and_back(void)
{
	CHECK(rename(FILE_PATH, "/tmp/renamed"));
	CHECK(rename("/tmp/renamed", FILE_PATH));
}

static void describe_file_system(void)
{
	struct statfs status;

	CHECK(statfs("/tmp", &status));
}

/* Pipes */

static int spare[2];

static void open_two_pipes(void)
{
	open_filled_pipe();
	CHECK(pipe(spare));
}

static void splice_and_back(void)
{
	EXPECT(splice(peer, NULL, spare[1], NULL, PAGE, 0) == PAGE);
	EXPECT(splice(spare[0], NULL, fd, NULL, PAGE, 0) == PAGE);
}

/* Memory */

#define REGION_SIZE (4 * PAGE)

static void map_two_regions(void)
{
	mapping = map_anonymous(2 * REGION_SIZE);
	touch_pages(mapping, 2 * REGION_SIZE, PAGE);
}

static void move_region(char *from, char *to)
{
	CHECK(mremap(from, REGION_SIZE, REGION_SIZE,
		     MREMAP_MAYMOVE | MREMAP_FIXED, to));
}

static void move_and_back(void)
{
	move_region(mapping, mapping + REGION_SIZE);
	move_region(mapping + REGION_SIZE, mapping);
}

static void pin_and_unpin(void)
{
	CHECK(mlock(mapping, REGION_SIZE));
	CHECK(munlock(mapping, REGION_SIZE));
}

/* Networking */

#define BATCH 4

static void send_and_receive_batch(void)
{
	struct iovec payload = { buffer, 64 };
	struct mmsghdr messages[BATCH] = {};

	for (int i = 0; i < BATCH; i++) {
		messages[i].msg_hdr.msg_iov = &payload;
		messages[i].msg_hdr.msg_iovlen = 1;
	}
	EXPECT(sendmmsg(fd, messages, BATCH, 0) == BATCH);
	EXPECT(recvmmsg(peer, messages, BATCH, 0, NULL) == BATCH);
}

/* The scheduler */

static void yield(void)
{
	CHECK(sched_yield());
}

static void read_usage(void)
{
	struct rusage usage;

	CHECK(getrusage(RUSAGE_SELF, &usage));
}

/* Signals */

static pid_t self;
static sigset_t blocked;

static void block_signal(void)
{
	self = getpid();
	sigaddset(&blocked, SIGRTMIN);
	CHECK(sigprocmask(SIG_BLOCK, &blocked, NULL));
}

static void queue_and_take_signal(void)
{
	siginfo_t info = { .si_code = SI_QUEUE };

	/* sigqueue() would call getpid() and getuid() too. */
	CHECK(syscall(SYS_rt_sigqueueinfo, self, SIGRTMIN, &info));
	CHECK(sigwaitinfo(&blocked, &info));
}

const struct test held_out_tests[] = {
	{ "epoll_ctl", open_epoll, add_and_remove_watch, 880 },
	{ "epoll_wait", watch_pipe, collect_event, 2400 },
	{ "futex", NULL, wake_and_miss_wait, 1500 },
	{ "timerfd", open_timer, rearm_timer, 890 },
	{ "flock", open_small_file, lock_and_unlock, 1200 },
	{ "mkdir", NULL, make_and_remove_directory, 210 },
	{ "rename", open_small_file, rename_and_back, 130 },
	{ "statfs", NULL, describe_file_system, 1100 },
	{ "splice", open_two_pipes, splice_and_back, 1500 },
	{ "mremap", map_two_regions, move_and_back, 140 },
	{ "mlock", map_two_regions, pin_and_unpin, 210 },
	{ "mmsg", open_udp_pair, send_and_receive_batch, 90 },
	{ "sched_yield", NULL, yield, 1700 },
	{ "getrusage", NULL, read_usage, 1400 },
	{ "sigqueue", block_signal, queue_and_take_signal, 1100 },
	{},
};
