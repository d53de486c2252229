// SPDX-License-Identifier: GPL-2.0
/*
 * The 20 latency tests of the PIBE paper. Each operation makes the system calls
 * of one iteration of the LMBench program that is named above it.
 */

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "driver.h"

/* lat_syscall */

static void null_call(void)
{
	getppid();
}

static void open_zero(void)
{
	fd = CHECK(open("/dev/zero", O_RDONLY));
}

static void read_byte(void)
{
	EXPECT(read(fd, buffer, 1) == 1);
}

static void open_null(void)
{
	fd = CHECK(open("/dev/null", O_WRONLY));
}

static void write_byte(void)
{
	EXPECT(write(fd, buffer, 1) == 1);
}

static void open_and_close(void)
{
	close(CHECK(open(FILE_PATH, O_RDONLY)));
}

static void stat_path(void)
{
	struct stat status;

	CHECK(stat(FILE_PATH, &status));
}

static void stat_descriptor(void)
{
	struct stat status;

	CHECK(fstat(fd, &status));
}

/* lat_unix, lat_pipe and lat_tcp: one byte to another process and back */

static int replies;

static void start_echo(int from, int to)
{
	if (CHECK(fork()))
		return;
	for (;;) {
		EXPECT(read(from, buffer, 1) == 1);
		EXPECT(write(to, buffer, 1) == 1);
	}
}

static void start_unix_echo(void)
{
	open_unix_pair(SOCK_STREAM);
	replies = fd;
	start_echo(peer, peer);
}

static void start_pipe_echo(void)
{
	int back[2];

	open_pipe();
	CHECK(pipe(back));
	replies = back[0];
	start_echo(peer, back[1]);
}

static void start_tcp_echo(void)
{
	open_tcp_pair();
	replies = fd;
	start_echo(peer, peer);
}

static void round_trip(void)
{
	write_byte();
	EXPECT(read(replies, buffer, 1) == 1);
}

/* lat_udp */

#define DATAGRAM_SIZE 4

static void start_udp_echo(void)
{
	open_udp_pair();
	if (CHECK(fork()))
		return;
	for (;;) {
		struct sockaddr sender;
		socklen_t size = sizeof(sender);

		CHECK(recvfrom(peer, buffer, sizeof(buffer), 0, &sender,
			       &size));
		CHECK(sendto(peer, buffer, DATAGRAM_SIZE, 0, &sender, size));
	}
}

static void udp_round_trip(void)
{
	EXPECT(send(fd, buffer, DATAGRAM_SIZE, 0) == DATAGRAM_SIZE);
	EXPECT(recv(fd, buffer, DATAGRAM_SIZE, 0) == DATAGRAM_SIZE);
}

/* lat_connect */

static void start_acceptor(void)
{
	int listener = listen_loopback();

	if (CHECK(fork())) {
		/*
		 * With one CPU the client has to give way, or the server would
		 * do part of its work after the last marker.
		 */
		CHECK(sched_setscheduler(0, SCHED_IDLE,
					 &(struct sched_param){}));
		return;
	}
	for (;;) {
		struct sockaddr client;
		socklen_t size = sizeof(client);
		int connection = CHECK(accept(listener, &client, &size));

		CHECK(read(connection, buffer, 1));
		close(connection);
	}
}

static void connect_and_close(void)
{
	int client = CHECK(socket(AF_INET, SOCK_STREAM, IPPROTO_TCP));
	int on = 1;

	CHECK(setsockopt(client, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)));
	connect_to_address(client);
	close(client);
}

/* lat_proc */

static void fork_and_exit(void)
{
	pid_t child = CHECK(fork());

	if (!child)
		exit(0);
	reap(child);
}

static void fork_and_execute(const char *path, char **arguments, char **env)
{
	pid_t child = CHECK(fork());

	if (!child) {
		close(STDOUT_FILENO);
		CHECK(execve(path, arguments, env));
	}
	reap(child);
}

static void fork_hello(void)
{
	fork_and_execute(HELLO_PATH, (char *[]){ HELLO_PATH, NULL },
			 (char *[]){ NULL });
}

static void fork_shell(void)
{
	fork_and_execute("/bin/sh", (char *[]){ "sh", "-c", HELLO_PATH, NULL },
			 environ);
}

/* lat_select: many copies of one descriptor, all ready for writing */

#define SELECT_DESCRIPTORS 200

static fd_set watched;

static void watch_copies(void)
{
	for (int i = 0; i < SELECT_DESCRIPTORS; i++) {
		int copy = CHECK(dup(fd));

		FD_SET(copy, &watched);
	}
}

static void watch_file(void)
{
	open_small_file();
	watch_copies();
}

static void watch_socket(void)
{
	open_tcp_pair();
	watch_copies();
}

static void select_writable(void)
{
	struct timeval no_wait = {};
	fd_set ready = watched;

	EXPECT(select(SELECT_DESCRIPTORS, NULL, &ready, NULL, &no_wait) > 0);
}

/* lat_mmap: write to every fourth page of the first tenth of a file */

#define MMAP_SIZE MIB

static void create_mmap_file(void)
{
	create_file(MMAP_SIZE);
}

static void map_touch_unmap(void)
{
	mapping = CHECK(mmap(NULL, MMAP_SIZE, PROT_READ | PROT_WRITE,
			     MAP_SHARED, fd, 0));
	touch_pages(mapping, MMAP_SIZE / 10, 4 * PAGE);
	CHECK(munmap(mapping, MMAP_SIZE));
}

/* lat_pagefault: map a file afresh, and read its pages out of order */

#define FAULT_PAGES 1024
/* Odd, so that its multiples visit every page. */
#define FAULT_STEP 397

static void create_fault_file(void)
{
	create_file(FAULT_PAGES * PAGE);
}

static void fault_pages_in(void)
{
	size_t size = FAULT_PAGES * PAGE;

	mapping = CHECK(mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0));
	CHECK(msync(mapping, size, MS_INVALIDATE));
	for (size_t i = 0; i < FAULT_PAGES; i++)
		(void)*(volatile char *)&mapping[i * FAULT_STEP * PAGE % size];
	CHECK(munmap(mapping, size));
}

/* lat_sig */

static pid_t self;

static void install_handler(void)
{
	struct sigaction action = { .sa_handler = ignore_signal }, old;

	CHECK(sigaction(SIGUSR1, &action, &old));
}

static void prepare_to_catch(void)
{
	self = getpid();
	install_handler();
}

static void signal_self(void)
{
	CHECK(kill(self, SIGUSR1));
}

const struct test lmbench_tests[] = {
	{ "null", NULL, null_call, 25000 },
	{ "read", open_zero, read_byte, 14000 },
	{ "write", open_null, write_byte, 17000 },
	{ "open", open_small_file, open_and_close, 3100 },
	{ "stat", open_small_file, stat_path, 4600 },
	{ "fstat", open_small_file, stat_descriptor, 12000 },
	{ "af_unix", start_unix_echo, round_trip, 710 },
	{ "fork/exit", NULL, fork_and_exit, 100 },
	{ "fork/exec", NULL, fork_hello, 40 },
	{ "fork/shell", NULL, fork_shell, 20 },
	{ "pipe", start_pipe_echo, round_trip, 1100 },
	{ "select_file", watch_file, select_writable, 3000 },
	{ "select_tcp", watch_socket, select_writable, 170 },
	{ "tcp_conn", start_acceptor, connect_and_close, 150 },
	{ "udp", start_udp_echo, udp_round_trip, 630 },
	{ "tcp", start_tcp_echo, round_trip, 440 },
	{ "mmap", create_mmap_file, map_touch_unmap, 480 },
	{ "page_fault", create_fault_file, fault_pages_in, 20 },
	{ "sig_install", NULL, install_handler, 15000 },
	{ "sig_dispatch", prepare_to_catch, signal_self, 3300 },
	{},
};
