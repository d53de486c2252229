// SPDX-License-Identifier: GPL-2.0
/*
 * The tests of the container workload, which the driver's main.c runs. They
 * work in the containers that host.sh has started.
 */

#include <arpa/inet.h>
#include <dirent.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../../driver/driver.h"

/* The bridge alone leads to SERVER. nftables translates SERVICE into it. */
#define SERVER "10.0.0.3"
#define SERVICE "10.96.0.1"
#define GATEWAY "10.0.0.1"
#define PORT 7000

#define PAGES "/usr/share/pages"
#define MESSAGE 512
#define BLOCK (16 * KIB)

/* Joins a container's cgroup and namespaces, as "docker exec" does. */
static void enter(const char *container)
{
	char path[64];
	FILE *file;
	int pid;

	snprintf(path, sizeof(path), "/sys/fs/cgroup/%s/cgroup.procs",
		 container);
	EXPECT(write(CHECK(open(path, O_WRONLY | O_CLOEXEC)), "0", 1) == 1);
	snprintf(path, sizeof(path), "/containers/%s/pid", container);
	EXPECT(file = fopen(path, "re"));
	EXPECT(fscanf(file, "%d", &pid) == 1);
	CHECK(setns(CHECK(pidfd_open(pid, 0)),
		    CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWUTS |
			    CLONE_NEWIPC));
}

static void enter_client(void)
{
	enter("client");
}

static void start_and_stop(void)
{
	EXPECT(!system("container start job 4 && container stop job"));
}

static void run_program(void)
{
	pid_t child = CHECK(fork());

	if (!child) {
		CHECK(close(STDOUT_FILENO));
		CHECK(execl(HELLO_PATH, HELLO_PATH, NULL));
	}
	reap(child);
}

static void read_from_image(void)
{
	struct stat status;

	CHECK(stat(PAGES "/7", &status));
	fd = CHECK(open(PAGES "/7", O_RDONLY));
	EXPECT(read(fd, buffer, sizeof(buffer)) == status.st_size);
	CHECK(close(fd));
}

static void list_directory(void)
{
	DIR *directory = opendir(PAGES);

	EXPECT(directory);
	while (readdir(directory))
		;
	CHECK(closedir(directory));
}

static void replace_file(void)
{
	create_file(4 * PAGE);
	CHECK(close(fd));
	CHECK(rename(FILE_PATH, FILE_PATH ".done"));
	CHECK(unlink(FILE_PATH ".done"));
}

static void open_log(void)
{
	enter_client();
	create_file(0);
}

static void append(void)
{
	EXPECT(write(fd, buffer, MESSAGE) == MESSAGE);
}

static void append_and_sync(void)
{
	append();
	CHECK(fsync(fd));
}

static void set_address(const char *host)
{
	address = (struct sockaddr_in){
		.sin_family = AF_INET,
		.sin_addr.s_addr = inet_addr(host),
		.sin_port = htons(PORT),
	};
}

/*
 * Runs serve() over and over in the container "server". The caller goes on in
 * "client", where it is to reach the server at @host.
 */
static void start_server(int type, void (*serve)(void), const char *host)
{
	open_pipe();
	if (!CHECK(fork())) {
		enter("server");
		set_address(SERVER);
		peer = CHECK(socket(AF_INET, type, 0));
		CHECK(setsockopt(peer, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 },
				 sizeof(int)));
		CHECK(bind(peer, (struct sockaddr *)&address, sizeof(address)));
		if (type == SOCK_STREAM)
			CHECK(listen(peer, SOMAXCONN));
		EXPECT(write(fd, buffer, 1) == 1);
		for (;;)
			serve();
	}
	CHECK(close(fd));
	EXPECT(read(peer, buffer, 1) == 1);
	enter_client();
	set_address(host);
}

static void echo_connection(void)
{
	ssize_t size;

	fd = CHECK(accept(peer, NULL, NULL));
	while ((size = CHECK(read(fd, buffer, sizeof(buffer)))))
		EXPECT(write(fd, buffer, size) == size);
	CHECK(close(fd));
}

/* Without the replies, the scheduler would decide how blocks are batched. */
static void acknowledge_blocks(void)
{
	fd = CHECK(accept(peer, NULL, NULL));
	while (CHECK(recv(fd, buffer, BLOCK, MSG_WAITALL)))
		EXPECT(write(fd, buffer, 1) == 1);
}

static void echo_datagram(void)
{
	struct sockaddr *from = (struct sockaddr *)&address;
	socklen_t size = sizeof(address);

	EXPECT(recvfrom(peer, buffer, MESSAGE, 0, from, &size) == MESSAGE);
	/* The host has masqueraded the client. */
	EXPECT(address.sin_addr.s_addr == inet_addr(GATEWAY));
	EXPECT(sendto(peer, buffer, MESSAGE, 0, from, size) == MESSAGE);
}

static void start_tcp_service(void)
{
	start_server(SOCK_STREAM, echo_connection, SERVICE);
}

static void connect_to_tcp_service(void)
{
	start_tcp_service();
	fd = connect_loopback(SOCK_STREAM);
}

static void connect_to_udp_service(void)
{
	start_server(SOCK_DGRAM, echo_datagram, SERVICE);
	fd = connect_loopback(SOCK_DGRAM);
}

static void connect_across_bridge(void)
{
	start_server(SOCK_STREAM, acknowledge_blocks, SERVER);
	fd = connect_loopback(SOCK_STREAM);
}

static void request(void)
{
	append();
	EXPECT(read(fd, buffer, MESSAGE) == MESSAGE);
}

static void connect_and_request(void)
{
	fd = connect_loopback(SOCK_STREAM);
	request();
	CHECK(close(fd));
}

static void send_block(void)
{
	EXPECT(write(fd, buffer, BLOCK) == BLOCK);
	EXPECT(read(fd, buffer, 1) == 1);
}

/* Each test makes about as many calls in the kernel as one of lmbench.c. */
const struct test container_tests[] = {
	{ "start", NULL, start_and_stop, 1 },
	{ "exec", enter_client, run_program, 30 },
	{ "read_image", enter_client, read_from_image, 700 },
	{ "list", enter_client, list_directory, 300 },
	{ "replace", enter_client, replace_file, 80 },
	{ "append", open_log, append, 3000 },
	{ "fsync", open_log, append_and_sync, 100 },
	{ "tcp_request", connect_to_tcp_service, request, 350 },
	{ "tcp_connect", start_tcp_service, connect_and_request, 75 },
	{ "tcp_stream", connect_across_bridge, send_block, 400 },
	{ "udp_request", connect_to_udp_service, request, 350 },
	{},
};
