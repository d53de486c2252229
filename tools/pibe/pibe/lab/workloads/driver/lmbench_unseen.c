// SPDX-License-Identifier: GPL-2.0
/*
 * A second driver for the 20 LMBench operations, which no training run uses.
 * It shows whether a profile fits the operations or only one way of writing
 * them, so share no code with the other suites, and do not tune it to results.
 */

#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "driver.h"

#define MUST(condition) ((condition) ? (void)0 : err(1, "%s", #condition))

#define DATA_DIRECTORY "/tmp/unseen"
#define DATA_PATH DATA_DIRECTORY "/data.bin"
#define DATA_BYTES (256 * KIB)
#define MESSAGE_BYTES 64
#define WATCHED_COUNT 100

static char message[MESSAGE_BYTES];
static int source, sink;
static struct sockaddr_in server;
static fd_set watched;
static int watched_limit;
static volatile sig_atomic_t caught;

static void null_call(void)
{
	MUST(getppid() > 0);
}

static void open_devices(void)
{
	MUST((source = open("/dev/zero", O_RDONLY)) >= 0);
	MUST((sink = open("/dev/null", O_WRONLY)) >= 0);
}

static void read_message(void)
{
	MUST(read(source, message, MESSAGE_BYTES) == MESSAGE_BYTES);
}

static void write_message(void)
{
	MUST(write(sink, message, MESSAGE_BYTES) == MESSAGE_BYTES);
}

static void create_data(void)
{
	MUST(!access(DATA_DIRECTORY, F_OK) || !mkdir(DATA_DIRECTORY, 0755));
	MUST((sink = open(DATA_PATH, O_RDWR | O_CREAT | O_TRUNC, 0644)) >= 0);
	for (int size = 0; size < DATA_BYTES; size += MESSAGE_BYTES)
		write_message();
	source = sink;
}

static int open_data(void)
{
	int file = open(DATA_PATH, O_RDONLY | O_CLOEXEC);

	MUST(file >= 0);
	return file;
}

static void open_and_close(void)
{
	MUST(!close(open_data()));
}

static void stat_path(void)
{
	struct stat status;

	MUST(!stat(DATA_PATH, &status));
}

static void stat_descriptor(void)
{
	struct stat status;

	MUST(!fstat(source, &status));
}

static bool in_new_child(void)
{
	pid_t child = fork();

	MUST(child >= 0);
	return !child;
}

static void await_success(void)
{
	int status;

	MUST(wait(&status) > 0);
	if (status)
		errx(1, "a child ended with wait status %#x", status);
}

static void fork_exit(void)
{
	if (in_new_child())
		_exit(0);
	await_success();
}

static void fork_exec(void)
{
	if (in_new_child())
		MUST(!execl("/bin/true", "true", nullptr));
	await_success();
}

static void fork_shell(void)
{
	if (in_new_child())
		MUST(!execl("/bin/sh", "sh", "-c", "/bin/true", nullptr));
	await_success();
}

static void start_echo(int input, int output)
{
	if (!in_new_child())
		return;
	source = input;
	sink = output;
	for (;;) {
		read_message();
		write_message();
	}
}

static void round_trip(void)
{
	write_message();
	read_message();
}

static void socket_round_trip(void)
{
	MUST(send(sink, message, MESSAGE_BYTES, 0) == MESSAGE_BYTES);
	MUST(recv(source, message, MESSAGE_BYTES, 0) == MESSAGE_BYTES);
}

static void start_pipe_echo(void)
{
	int request[2], reply[2];

	MUST(!pipe(request) && !pipe(reply));
	start_echo(request[0], reply[1]);
	sink = request[1];
	source = reply[0];
}

static void start_unix_echo(void)
{
	int ends[2];

	MUST(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	start_echo(ends[1], ends[1]);
	source = sink = ends[0];
}

static int open_server(int type)
{
	int endpoint = socket(AF_INET, type, 0);
	socklen_t length = sizeof(server);

	server = (struct sockaddr_in){
		.sin_family = AF_INET,
		.sin_addr.s_addr = htonl(INADDR_LOOPBACK),
	};
	MUST(endpoint >= 0);
	MUST(!bind(endpoint, (struct sockaddr *)&server, length));
	MUST(!getsockname(endpoint, (struct sockaddr *)&server, &length));
	MUST(type != SOCK_STREAM || !listen(endpoint, SOMAXCONN));
	return endpoint;
}

static int open_client(int type)
{
	int client = socket(AF_INET, type, 0);

	MUST(client >= 0);
	MUST(!connect(client, (struct sockaddr *)&server, sizeof(server)));
	return client;
}

static int accept_client(int listener)
{
	int connection = accept(listener, nullptr, nullptr);

	MUST(connection >= 0);
	return connection;
}

static int without_delay(int connection)
{
	int on = 1;

	MUST(!setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &on,
			 sizeof(on)));
	return connection;
}

static void start_tcp_echo(void)
{
	int listener = open_server(SOCK_STREAM);

	source = sink = without_delay(open_client(SOCK_STREAM));

	int connection = without_delay(accept_client(listener));

	start_echo(connection, connection);
}

static void answer_datagram(int endpoint)
{
	struct sockaddr sender;
	socklen_t length = sizeof(sender);

	MUST(recvfrom(endpoint, message, MESSAGE_BYTES, 0, &sender, &length) ==
	     MESSAGE_BYTES);
	MUST(sendto(endpoint, message, MESSAGE_BYTES, 0, &sender, length) ==
	     MESSAGE_BYTES);
}

static void start_udp_echo(void)
{
	int endpoint = open_server(SOCK_DGRAM);

	if (in_new_child())
		for (;;)
			answer_datagram(endpoint);
	source = sink = open_client(SOCK_DGRAM);
}

static void start_closing_server(void)
{
	int listener = open_server(SOCK_STREAM);

	if (in_new_child())
		for (;;)
			MUST(!close(accept_client(listener)));
}

static void connect_and_close(void)
{
	int client = open_client(SOCK_STREAM);

	/* Waiting for the server's close keeps connections from piling up. */
	MUST(!read(client, message, MESSAGE_BYTES));
	MUST(!close(client));
}

static void watch(int descriptor)
{
	FD_SET(descriptor, &watched);
	if (descriptor >= watched_limit)
		watched_limit = descriptor + 1;
}

static void watch_files(void)
{
	create_data();
	for (int i = 0; i < WATCHED_COUNT; i++)
		watch(open_data());
}

static void watch_connections(void)
{
	int listener = open_server(SOCK_STREAM);

	for (int i = 0; i < WATCHED_COUNT; i++) {
		sink = open_client(SOCK_STREAM);
		watch(accept_client(listener));
	}
	/* As on a server, most connections are idle and one has a request. */
	write_message();
}

static void select_readable(void)
{
	fd_set readable = watched;
	struct timeval timeout = { .tv_sec = 1 };

	MUST(select(watched_limit, &readable, nullptr, nullptr, &timeout) > 0);
}

static void map_file(void)
{
	char *data =
		mmap(nullptr, DATA_BYTES, PROT_READ, MAP_PRIVATE, source, 0);

	MUST(data != MAP_FAILED);
	(void)*(volatile char *)data;
	MUST(!munmap(data, DATA_BYTES));
}

static void fault_pages(void)
{
	char *data = mmap(nullptr, DATA_BYTES, PROT_READ | PROT_WRITE,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	MUST(data != MAP_FAILED);
	for (int offset = 0; offset < DATA_BYTES; offset += PAGE)
		((volatile char *)data)[offset] = 1;
	MUST(!munmap(data, DATA_BYTES));
}

static void note_signal(int number)
{
	caught = number;
}

static void install_handler(void)
{
	struct sigaction action = { .sa_handler = note_signal,
				    .sa_flags = SA_RESTART };

	MUST(!sigaction(SIGUSR2, &action, nullptr));
}

static void raise_signal(void)
{
	caught = 0;
	MUST(!raise(SIGUSR2) && caught == SIGUSR2);
}

const struct test lmbench_unseen_tests[] = {
	{ "null", nullptr, null_call, 10000 },
	{ "read", open_devices, read_message, 5000 },
	{ "write", open_devices, write_message, 5000 },
	{ "open", create_data, open_and_close, 1000 },
	{ "stat", create_data, stat_path, 1000 },
	{ "fstat", create_data, stat_descriptor, 5000 },
	{ "af_unix", start_unix_echo, socket_round_trip, 300 },
	{ "fork/exit", nullptr, fork_exit, 40 },
	{ "fork/exec", nullptr, fork_exec, 16 },
	{ "fork/shell", nullptr, fork_shell, 8 },
	{ "pipe", start_pipe_echo, round_trip, 500 },
	{ "select_file", watch_files, select_readable, 500 },
	{ "select_tcp", watch_connections, select_readable, 200 },
	{ "tcp_conn", start_closing_server, connect_and_close, 100 },
	{ "udp", start_udp_echo, socket_round_trip, 300 },
	{ "tcp", start_tcp_echo, socket_round_trip, 200 },
	{ "mmap", create_data, map_file, 300 },
	{ "page_fault", nullptr, fault_pages, 40 },
	{ "sig_install", nullptr, install_handler, 5000 },
	{ "sig_dispatch", install_handler, raise_signal, 1000 },
	{},
};
