// SPDX-License-Identifier: GPL-2.0
/*
 * The tests of the suite "general" that use pipes and sockets, and wait for
 * them. The suite broadens the training run.
 */

#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "driver.h"

static void transfer(size_t size)
{
	EXPECT(write(fd, buffer, size) == (ssize_t)size);
	while (size)
		size -= CHECK(read(peer, buffer, size));
}

static void transfer_sizes(void)
{
	transfer(1);
	transfer(200);
	transfer(1400);
	transfer(4 * PAGE);
}

static void open_unix_stream(void)
{
	open_unix_pair(SOCK_STREAM);
}

static void open_unix_datagram(void)
{
	open_unix_pair(SOCK_DGRAM);
}

static void exchange_messages(void)
{
	struct iovec parts[] = { { buffer, 16 }, { buffer + 16, 240 } };
	struct msghdr message = { .msg_iov = parts, .msg_iovlen = 2 };

	CHECK(sendmsg(fd, &message, MSG_NOSIGNAL));
	CHECK(recvmsg(peer, &message, 0));
	CHECK(send(fd, buffer, 64, 0));
	CHECK(recv(peer, buffer, 64, 0));
	EXPECT(recv(peer, buffer, 64, MSG_DONTWAIT) < 0 && errno == EAGAIN);
}

static void close_pair(void)
{
	close(fd);
	close(peer);
}

static void create_channels(void)
{
	open_pipe();
	close_pair();
	open_unix_stream();
	close_pair();
	open_udp_pair();
	close_pair();
}

static int listener;

static void listen_tcp(void)
{
	listener = listen_loopback();
}

static void serve_request(void)
{
	socklen_t size = sizeof(int);
	struct sockaddr name;
	int value = 1;

	fd = connect_loopback(SOCK_STREAM);
	peer = CHECK(accept4(listener, NULL, NULL, SOCK_CLOEXEC));
	CHECK(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &value, size));
	CHECK(getsockopt(fd, SOL_SOCKET, SO_ERROR, &value, &size));
	CHECK(getpeername(peer, &name, &(socklen_t){ sizeof(name) }));
	transfer(300);
	CHECK(shutdown(peer, SHUT_WR));
	close_pair();
}

static const struct sockaddr_un unix_address = { AF_UNIX, "/tmp/socket" };

static void listen_unix(void)
{
	unlink(unix_address.sun_path);
	listener = CHECK(socket(AF_UNIX, SOCK_STREAM, 0));
	CHECK(bind(listener, (const struct sockaddr *)&unix_address,
		   sizeof(unix_address)));
	CHECK(listen(listener, 1));
}

static void connect_unix(void)
{
	fd = CHECK(socket(AF_UNIX, SOCK_STREAM, 0));
	CHECK(connect(fd, (const struct sockaddr *)&unix_address,
		      sizeof(unix_address)));
	peer = CHECK(accept(listener, NULL, NULL));
	close_pair();
}

static void open_event(void)
{
	fd = CHECK(eventfd(0, 0));
}

static void signal_event(void)
{
	eventfd_t value;

	CHECK(eventfd_write(fd, 1));
	CHECK(eventfd_read(fd, &value));
}

#define POLLED_KINDS 6

static struct pollfd polled[POLLED_KINDS];

static void open_one_of_each(void)
{
	void (*const openers[POLLED_KINDS])(void) = {
		open_pipe,     open_unix_stream, open_udp_pair,
		open_tcp_pair, open_event,	 open_small_file,
	};

	for (int i = 0; i < POLLED_KINDS; i++) {
		openers[i]();
		polled[i] = (struct pollfd){ .fd = fd, .events = POLLIN };
	}
}

static void poll_each(void)
{
	CHECK(poll(polled, POLLED_KINDS, 0));
	CHECK(ppoll(polled, POLLED_KINDS, &(struct timespec){ .tv_sec = 1 },
		    NULL));
}

static void select_each(void)
{
	fd_set readable = {}, writable;

	for (int i = 0; i < POLLED_KINDS; i++)
		FD_SET(polled[i].fd, &readable);
	writable = readable;
	CHECK(select(FD_SETSIZE, &readable, NULL, NULL, NULL));
	CHECK(syscall(SYS_select, fd + 1, NULL, &writable, NULL,
		      &(struct timeval){}));
}

const struct test general_ipc_tests[] = {
	{ "pipe_sizes", open_pipe, transfer_sizes, 100 },
	{ "unix_sizes", open_unix_stream, transfer_sizes, 70 },
	{ "udp_sizes", open_udp_pair, transfer_sizes, 40 },
	{ "tcp_sizes", open_tcp_pair, transfer_sizes, 20 },
	{ "unix_messages", open_unix_datagram, exchange_messages, 130 },
	{ "udp_messages", open_udp_pair, exchange_messages, 80 },
	{ "tcp_messages", open_tcp_pair, exchange_messages, 40 },
	{ "channels", NULL, create_channels, 30 },
	{ "tcp_request", listen_tcp, serve_request, 10 },
	{ "unix_connect", listen_unix, connect_unix, 70 },
	{ "eventfd", open_event, signal_event, 690 },
	{ "poll", open_one_of_each, poll_each, 190 },
	{ "select", open_one_of_each, select_each, 180 },
	{},
};
