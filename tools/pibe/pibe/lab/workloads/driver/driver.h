/* SPDX-License-Identifier: GPL-2.0 */
#ifndef PIBE_BENCH_DRIVER_H
#define PIBE_BENCH_DRIVER_H

#include <netinet/in.h>
#include <stddef.h>
#include <sys/types.h>

#define PAGE 4096
#define KIB 1024
#define MIB (1024 * KIB)

/* The file that create_file() makes, and the program that tests execute. */
#define FILE_PATH "/tmp/file"
#define HELLO_PATH "/bin/hello"

/*
 * Each test runs in a process group of its own, which is killed afterwards, so
 * there is nothing to tear down.
 */
struct test {
	const char *name;
	void (*setup)(void); /* optional, and not counted */
	void (*operation)(void);
	/*
	 * Chosen so that the tests of a suite make about as many calls inside
	 * the kernel each, and so weigh the same in a profile.
	 */
	unsigned int iterations;
};

/* Each table ends with an empty entry. */
extern const struct test lmbench_tests[];
extern const struct test lmbench_unseen_tests[];
extern const struct test held_out_tests[];
extern const struct test general_file_tests[];
extern const struct test general_ipc_tests[];
extern const struct test general_task_tests[];
/* These are in ../containers/, and make a program of their own. */
extern const struct test container_tests[];

/*
 * Every result is checked, because a test that took an error path by accident
 * would count the wrong code.
 */
[[noreturn]] void fail(const char *what);
#define EXPECT(condition) ((condition) ? (void)0 : fail(#condition))
#define CHECK(call)                    \
	({                             \
		auto result_ = (call); \
		if ((long)result_ < 0) \
			fail(#call);   \
		result_;               \
	})

/* A test's setup function leaves these for its operation to use. */
extern int fd, peer;
extern char *mapping;
extern struct sockaddr_in address;
extern char buffer[64 * KIB];

void create_file(size_t size);
void open_small_file(void);
void open_pipe(void);
void open_unix_pair(int type);
void open_udp_pair(void);
void open_tcp_pair(void);
int bind_loopback(int type);
int listen_loopback(void);
int connect_loopback(int type);
void connect_to_address(int client);
char *map_anonymous(size_t size);
void touch_pages(char *start, size_t size, size_t stride);
void reap(pid_t child);
void ignore_signal(int number);

#endif
