// SPDX-License-Identifier: GPL-2.0
/* Files, sockets and memory for the tests to work on. */

#include <err.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "driver.h"

int fd, peer;
char *mapping;
struct sockaddr_in address;
char buffer[64 * KIB];

void fail(const char *what)
{
	err(1, "failed: %s", what);
}

/* Leaves fd open on FILE_PATH, with every page present. */
void create_file(size_t size)
{
	fd = CHECK(open(FILE_PATH, O_RDWR | O_CREAT | O_TRUNC, 0644));
	for (size_t done = 0; done < size; done += PAGE)
		EXPECT(write(fd, buffer, PAGE) == PAGE);
}

void open_small_file(void)
{
	create_file(sizeof(buffer));
}

/* What is written to fd can be read from peer, here and in the pairs below. */
void open_pipe(void)
{
	int ends[2];

	CHECK(pipe(ends));
	peer = ends[0];
	fd = ends[1];
}

void open_unix_pair(int type)
{
	int ends[2];

	CHECK(socketpair(AF_UNIX, type, 0, ends));
	peer = ends[0];
	fd = ends[1];
}

void open_udp_pair(void)
{
	peer = bind_loopback(SOCK_DGRAM);
	fd = connect_loopback(SOCK_DGRAM);
}

void open_tcp_pair(void)
{
	int listener = listen_loopback();

	fd = connect_loopback(SOCK_STREAM);
	peer = CHECK(accept(listener, NULL, NULL));
}

/* Binds a socket to a free port, and stores that in address. */
int bind_loopback(int type)
{
	int server = CHECK(socket(AF_INET, type, 0));
	socklen_t size = sizeof(address);

	address = (struct sockaddr_in){
		.sin_family = AF_INET,
		.sin_addr.s_addr = htonl(INADDR_LOOPBACK),
	};
	CHECK(bind(server, (struct sockaddr *)&address, size));
	CHECK(getsockname(server, (struct sockaddr *)&address, &size));
	return server;
}

int listen_loopback(void)
{
	int listener = bind_loopback(SOCK_STREAM);

	CHECK(listen(listener, SOMAXCONN));
	return listener;
}

void connect_to_address(int client)
{
	CHECK(connect(client, (struct sockaddr *)&address, sizeof(address)));
}

int connect_loopback(int type)
{
	int client = CHECK(socket(AF_INET, type, 0));

	connect_to_address(client);
	return client;
}

char *map_anonymous(size_t size)
{
	return CHECK(mmap(NULL, size, PROT_READ | PROT_WRITE,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

void touch_pages(char *start, size_t size, size_t stride)
{
	for (size_t offset = 0; offset < size; offset += stride)
		*(volatile char *)(start + offset) = 1;
}

void reap(pid_t child)
{
	int status;

	CHECK(waitpid(child, &status, 0));
	if (status)
		errx(1, "a child ended with wait status %#x", status);
}

void ignore_signal(int)
{
}
