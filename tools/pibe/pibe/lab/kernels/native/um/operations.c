// SPDX-License-Identifier: GPL-2.0
/* The ten operations, after LMBench's, and the files and sockets that they use. */

#include <linux/fcntl.h>
#include <linux/fs.h>
#include <linux/if.h>
#include <linux/in.h>
#include <linux/kdev_t.h>
#include <linux/major.h>
#include <linux/net.h>
#include <linux/sched.h>
#include <linux/sockios.h>
#include <linux/tcp.h>

#include "bench.h"

#define PATH		"/var/tmp/file"
#define SELECTED_FILES	100

struct operation operations[NR_OPERATIONS];

static char byte;
static struct stat status;
static fd_set selected;

struct pair {
	int writer, reader;
};

static void add(const char *name, struct step first, const struct step *second)
{
	static struct operation *next = operations;

	*next = (struct operation){ name, 1, { first } };
	if (second)
		next->steps[next->nr_steps++] = *second;
	next++;
}

static struct step transfer(long nr, int fd)
{
	return (struct step){ nr, { fd, (long)&byte, 1 }, 1 };
}

static void add_round_trip(const char *name, struct pair pair)
{
	struct step receive = transfer(__NR_read, pair.reader);

	add(name, transfer(__NR_write, pair.writer), &receive);
}

static int open_device(const char *path, int minor)
{
	must(mknod, (long)path, S_IFCHR | 0600, new_encode_dev(MKDEV(MEM_MAJOR, minor)));
	return must(open, (long)path, O_RDWR);
}

static struct pair open_pipe(void)
{
	int fds[2];

	must(pipe, (long)fds);
	return (struct pair){ fds[1], fds[0] };
}

static struct pair open_unix_sockets(void)
{
	int fds[2];

	must(socketpair, AF_UNIX, SOCK_STREAM, 0, (long)fds);
	return (struct pair){ fds[0], fds[1] };
}

static struct pair open_inet_sockets(int type)
{
	struct sockaddr_in address = { AF_INET, htons(5000), { htonl(INADDR_LOOPBACK) } };
	struct pair pair = { must(socket, AF_INET, type), must(socket, AF_INET, type) };
	struct ifreq loopback = { .ifr_name = "lo", .ifr_flags = IFF_UP };
	int on = 1;

	must(ioctl, pair.reader, SIOCSIFFLAGS, (long)&loopback);
	must(bind, pair.reader, (long)&address, sizeof(address));
	if (type == SOCK_STREAM) {
		must(listen, pair.reader, 1);
		must(setsockopt, pair.writer, SOL_TCP, TCP_NODELAY, (long)&on, sizeof(on));
	}
	must(connect, pair.writer, (long)&address, sizeof(address));
	if (type == SOCK_STREAM)
		pair.reader = must(accept, pair.reader);
	return pair;
}

/* All the files are ready, so select() leaves the set as it was. */
static struct step select_files(void)
{
	int fd = 0;

	for (int i = 0; i < SELECTED_FILES; i++) {
		fd = must(open, (long)PATH, O_RDWR);
		__set_bit(fd, selected.fds_bits);
	}
	return (struct step){ __NR_select, { fd + 1, 0, (long)&selected }, SELECTED_FILES };
}

void prepare_operations(void)
{
	int fd;

	must(mkdir, (long)"/var", 0755);
	must(mount, (long)"tmpfs", (long)"/var", (long)"tmpfs");
	must(mkdir, (long)"/var/tmp", 0755);
	must(close, must(creat, (long)PATH, 0600));

	add("null", (struct step){ __NR_getppid }, NULL);
	add("read", transfer(__NR_read, open_device("/zero", 5)), NULL);
	add("write", transfer(__NR_write, open_device("/null", 3)), NULL);
	add("stat", (struct step){ __NR_stat, { (long)PATH, (long)&status } }, NULL);
	add("select_file", select_files(), NULL);
	add_round_trip("pipe", open_pipe());
	add_round_trip("af_unix", open_unix_sockets());
	add_round_trip("udp", open_inet_sockets(SOCK_DGRAM));
	add_round_trip("tcp", open_inet_sockets(SOCK_STREAM));

	/*
	 * This comes last, so that open() always returns the same descriptor.
	 */
	fd = must(open, (long)PATH, O_RDONLY);
	must(close, fd);
	add("open", (struct step){ __NR_open, { (long)PATH, O_RDONLY }, fd },
	    &(struct step){ __NR_close, { fd } });
}
