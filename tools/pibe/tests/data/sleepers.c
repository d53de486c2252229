// SPDX-License-Identifier: GPL-2.0
/*
 * Leave a process asleep in each of many system calls, and print "PID NAME" for
 * each.
 */
#include <fcntl.h>
#include <linux/futex.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/select.h>
#include <sys/sem.h>
#include <sys/sendfile.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "../../pibe/lab/workloads/driver/driver.h"

#define SETTLE_MICROSECONDS 500000

static struct iovec vector = { buffer, PAGE };
static struct msghdr message = { .msg_iov = &vector, .msg_iovlen = 1 };

static void open_stream(void)
{
	open_unix_pair(SOCK_STREAM);
}

static void open_datagrams(void)
{
	open_unix_pair(SOCK_DGRAM);
}

static void open_eventfd(void)
{
	peer = CHECK(eventfd(0, 0));
}

static void open_timerfd(void)
{
	peer = CHECK(timerfd_create(CLOCK_MONOTONIC, 0));
}

static void open_signalfd(void)
{
	peer = CHECK(signalfd(-1, &(sigset_t){}, 0));
}

/* The file has two descriptions, so that their locks conflict. */
static void open_file_twice(void)
{
	fd = CHECK(memfd_create("locked", 0));
	sprintf(buffer, "/proc/self/fd/%d", fd);
	peer = CHECK(open(buffer, O_RDWR));
}

static void start_child(void)
{
	if (!CHECK(fork()))
		pause();
}

static void in_read(void)
{
	CHECK(read(peer, buffer, PAGE));
}

static void in_readv(void)
{
	CHECK(readv(peer, &vector, 1));
}

static void in_recv(void)
{
	CHECK(recv(peer, buffer, PAGE, 0));
}

static void in_recvmsg(void)
{
	CHECK(recvmsg(peer, &message, 0));
}

/* These four fill the channel, and then wait for room. */
static void in_write(void)
{
	CHECK(write(fd, buffer, PAGE));
}

static void in_send(void)
{
	CHECK(send(fd, buffer, sizeof(buffer), 0));
}

static void in_sendmsg(void)
{
	CHECK(sendmsg(fd, &message, 0));
}

static void in_sendfile(void)
{
	int file = CHECK(open("/proc/self/exe", O_RDONLY));

	CHECK(sendfile(fd, file, NULL, sizeof(buffer)));
	close(file);
}

static void in_splice(void)
{
	CHECK(splice(peer, NULL, CHECK(open("/dev/null", O_WRONLY)), NULL, PAGE,
		     0));
}

static void in_accept(void)
{
	CHECK(accept(listen_loopback(), NULL, NULL));
}

/* Nobody accepts, so the backlog fills up. The retries last for hours. */
static void in_connect(void)
{
	int retries = 127;

	if (!peer) {
		peer = bind_loopback(SOCK_STREAM);
		CHECK(listen(peer, 0));
	}
	fd = CHECK(socket(AF_INET, SOCK_STREAM, 0));
	CHECK(setsockopt(fd, SOL_TCP, TCP_SYNCNT, &retries, sizeof(retries)));
	connect_to_address(fd);
}

static void in_poll(void)
{
	CHECK(poll(&(struct pollfd){ .fd = peer, .events = POLLIN }, 1, -1));
}

static void in_select(void)
{
	fd_set readable = {};

	FD_SET(peer, &readable);
	CHECK(select(peer + 1, &readable, NULL, NULL, NULL));
}

static void in_epoll(void)
{
	CHECK(epoll_wait(CHECK(epoll_create1(0)), &(struct epoll_event){}, 1,
			 -1));
}

static void in_flock(void)
{
	CHECK(flock(fd, LOCK_EX));
	CHECK(flock(peer, LOCK_EX));
}

static void in_record_lock(void)
{
	struct flock lock = { .l_type = F_WRLCK };

	CHECK(fcntl(fd, F_OFD_SETLK, &lock));
	CHECK(fcntl(peer, F_OFD_SETLKW, &lock));
}

static void in_fifo_open(void)
{
	sprintf(buffer, "/tmp/fifo-%d", getpid());
	CHECK(mkfifo(buffer, 0600));
	CHECK(open(buffer, O_RDONLY));
}

static void in_futex(void)
{
	CHECK(syscall(SYS_futex, buffer, FUTEX_WAIT_PRIVATE, 0, NULL));
}

static void in_nanosleep(void)
{
	sleep(1000000);
}

static void in_sigwait(void)
{
	CHECK(sigwaitinfo(&(sigset_t){}, NULL));
}

static void in_sigsuspend(void)
{
	CHECK(sigsuspend(&(sigset_t){}));
}

static void in_stop(void)
{
	raise(SIGSTOP);
}

static void in_wait(void)
{
	CHECK(wait(NULL));
}

static void in_vfork(void)
{
	if (!vfork())
		_exit(pause());
}

static void in_msgrcv(void)
{
	CHECK(msgrcv(CHECK(msgget(IPC_PRIVATE, 0600)), buffer, PAGE, 0, 0));
}

static void in_semop(void)
{
	CHECK(semop(CHECK(semget(IPC_PRIVATE, 1, 0600)),
		    &(struct sembuf){ .sem_op = -1 }, 1));
}

/* Each operation is repeated until it sleeps. */
static const struct sleeper {
	const char *name;
	void (*setup)(void);
	void (*operation)(void);
} sleepers[] = {
	{ "pipe-read", open_pipe, in_read },
	{ "pipe-readv", open_pipe, in_readv },
	{ "pipe-write", open_pipe, in_write },
	{ "pipe-sendfile", open_pipe, in_sendfile },
	{ "pipe-splice", open_pipe, in_splice },
	{ "unix-read", open_stream, in_read },
	{ "unix-recvmsg", open_stream, in_recvmsg },
	{ "unix-write", open_stream, in_write },
	{ "unix-sendmsg", open_stream, in_sendmsg },
	{ "datagram-recv", open_datagrams, in_recv },
	{ "datagram-send", open_datagrams, in_send },
	{ "udp-read", open_udp_pair, in_read },
	{ "udp-recv", open_udp_pair, in_recv },
	{ "udp-recvmsg", open_udp_pair, in_recvmsg },
	{ "tcp-read", open_tcp_pair, in_read },
	{ "tcp-recv", open_tcp_pair, in_recv },
	{ "tcp-send", open_tcp_pair, in_send },
	{ "tcp-sendfile", open_tcp_pair, in_sendfile },
	{ "tcp-accept", NULL, in_accept },
	{ "tcp-connect", NULL, in_connect },
	{ "eventfd", open_eventfd, in_read },
	{ "timerfd", open_timerfd, in_read },
	{ "signalfd", open_signalfd, in_read },
	{ "poll", open_pipe, in_poll },
	{ "select", open_pipe, in_select },
	{ "epoll", NULL, in_epoll },
	{ "flock", open_file_twice, in_flock },
	{ "record-lock", open_file_twice, in_record_lock },
	{ "fifo-open", NULL, in_fifo_open },
	{ "futex", NULL, in_futex },
	{ "nanosleep", NULL, in_nanosleep },
	{ "sigwait", NULL, in_sigwait },
	{ "sigsuspend", NULL, in_sigsuspend },
	{ "stopped", NULL, in_stop },
	{ "wait", start_child, in_wait },
	{ "vfork", NULL, in_vfork },
	{ "msgrcv", NULL, in_msgrcv },
	{ "semop", NULL, in_semop },
	{},
};

int main(void)
{
	for (auto sleeper = sleepers; sleeper->name; sleeper++) {
		pid_t child = CHECK(fork());

		if (child) {
			dprintf(STDOUT_FILENO, "%d %s\n", child, sleeper->name);
			continue;
		}
		if (sleeper->setup)
			sleeper->setup();
		for (;;)
			sleeper->operation();
	}
	usleep(SETTLE_MICROSECONDS);
	EXPECT(!waitpid(-1, NULL, WNOHANG));
	return 0;
}
