// SPDX-License-Identifier: GPL-2.0
/*
 * The workload of count_calls: a little of everything that the fleet kernel is
 * trained on. One process plays both ends of each connection, so that the
 * scheduler has no say in what happens.
 *
 * /client and /server are links to the directories in /proc of two containers.
 */
#include <arpa/inet.h>
#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "count_calls.h"

#define MESSAGE 512
#define MAPPING (8 * PAGE)
/* The host's firewall translates this address into the server's. */
#define SERVICE "10.96.0.1"
#define SERVICE_PORT 7000

struct channel {
	int from, to;
};

static struct channel devices, local, udp, tcp, request, reply;
static int file, listener, overlay;
static struct sockaddr_in listening;

static struct channel last_opened(void)
{
	return (struct channel){ fd, peer };
}

static void transfer(struct channel channel)
{
	EXPECT(write(channel.from, buffer, MESSAGE) == MESSAGE);
	EXPECT(read(channel.to, buffer, MESSAGE) == MESSAGE);
}

static void prepare_basics(void)
{
	devices.from = CHECK(open("/dev/null", O_WRONLY));
	devices.to = CHECK(open("/dev/zero", O_RDONLY));
	create_file(MAPPING);
	file = fd;
	open_unix_pair(SOCK_STREAM);
	local = last_opened();
}

static void use_file(int directory, const char *path)
{
	struct stat status;
	int opened = CHECK(openat(directory, path, O_RDWR));

	CHECK(fstatat(directory, path, &status, 0));
	CHECK(fstat(opened, &status));
	transfer((struct channel){ opened, opened });
	CHECK(close(opened));
}

static void do_basics(void)
{
	getppid();
	transfer(devices);
	transfer(local);
	use_file(AT_FDCWD, FILE_PATH);
	signal(SIGUSR1, ignore_signal);
	CHECK(kill(getpid(), SIGUSR1));
}

static void prepare_loopback(void)
{
	open_udp_pair();
	udp = last_opened();
	listener = listen_loopback();
	listening = address;
}

static struct channel open_connection(void)
{
	int client = CHECK(socket(AF_INET, SOCK_STREAM, 0));

	address = listening;
	connect_to_address(client);
	return (struct channel){ client, CHECK(accept(listener, NULL, NULL)) };
}

static void use_network(void)
{
	struct linger reset = { .l_onoff = 1 };
	fd_set writable = {};

	transfer(udp);
	tcp = open_connection();
	transfer(tcp);
	transfer((struct channel){ tcp.to, tcp.from });
	FD_SET(tcp.from, &writable);
	FD_SET(file, &writable);
	EXPECT(select(FD_SETSIZE, NULL, &writable, NULL, NULL) == 2);
	EXPECT(!poll(&(struct pollfd){ tcp.to, POLLIN, 0 }, 1, 0));
	/* A reset leaves no socket in TIME_WAIT for later rounds to meet. */
	CHECK(shutdown(tcp.from, SHUT_WR));
	CHECK(setsockopt(tcp.to, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset)));
	CHECK(close(tcp.to));
	CHECK(close(tcp.from));
}

static void join_network(const char *path)
{
	CHECK(setns(CHECK(open(path, O_RDONLY)), CLONE_NEWNET));
}

static int bind_service(int type)
{
	int server = CHECK(socket(AF_INET, type, 0));

	address = (struct sockaddr_in){ .sin_family = AF_INET,
					.sin_port = htons(SERVICE_PORT) };
	CHECK(bind(server, (struct sockaddr *)&address, sizeof(address)));
	return server;
}

static void prepare_containers(void)
{
	join_network("/server/ns/net");
	udp.to = bind_service(SOCK_DGRAM);
	listener = bind_service(SOCK_STREAM);
	CHECK(listen(listener, 1));
	join_network("/client/ns/net");
	address.sin_addr.s_addr = inet_addr(SERVICE);
	listening = address;
	udp.from = connect_loopback(SOCK_DGRAM);
}

static void prepare_overlay(void)
{
	overlay = CHECK(open("/client/root", O_PATH));
}

static void list_directory(const char *path)
{
	int directory = CHECK(openat(overlay, path, O_RDONLY));

	while (CHECK(getdents64(directory, buffer, PAGE)))
		;
	CHECK(close(directory));
}

static void use_overlay(void)
{
	int image = CHECK(openat(overlay, "usr/share/pages/7", O_RDONLY));
	int log = CHECK(openat(overlay, "tmp/log", O_WRONLY | O_CREAT, 0644));

	CHECK(read(image, buffer, PAGE));
	EXPECT(write(log, buffer, PAGE) == PAGE);
	CHECK(close(log));
	CHECK(close(image));
	list_directory("etc");
	use_file(overlay, "tmp/log");
	CHECK(unlinkat(overlay, "tmp/log", 0));
}

static void use_memory(void)
{
	char *pages = map_anonymous(MAPPING);

	touch_pages(pages, MAPPING, 4 * PAGE);
	CHECK(mmap(pages, MAPPING, PROT_READ | PROT_WRITE,
		   MAP_SHARED | MAP_FIXED, file, 0));
	(void)*(volatile char *)pages;
	touch_pages(pages, MAPPING, 4 * PAGE);
	CHECK(munmap(pages, MAPPING));
	CHECK(ftruncate(file, MAPPING - PAGE));
	EXPECT(pwrite(file, buffer, PAGE, MAPPING - PAGE) == PAGE);
}

static void prepare_pipes(void)
{
	/* Under this policy, a task that wakes never preempts another. */
	CHECK(sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){}));
	open_pipe();
	request = last_opened();
	open_pipe();
	reply = last_opened();
}

static void run_child(void)
{
	pid_t child = CHECK(fork());

	if (!child) {
		transfer((struct channel){ request.from, reply.to });
		CHECK(close(STDOUT_FILENO));
		CHECK(execl(HELLO_PATH, HELLO_PATH, NULL));
	}
	EXPECT(read(request.to, buffer, MESSAGE) == MESSAGE);
	EXPECT(write(reply.from, buffer, MESSAGE) == MESSAGE);
	reap(child);
}

const struct test steps[] = {
	{ .name = "basics", prepare_basics, do_basics },
	{ .name = "loopback", prepare_loopback, use_network },
	{ .name = "bridge", prepare_containers, use_network },
	{ .name = "overlay", prepare_overlay, use_overlay },
	{ .name = "memory", NULL, use_memory },
	{ .name = "process", prepare_pipes, run_child },
	{},
};
