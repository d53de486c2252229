// SPDX-License-Identifier: GPL-2.0
/*
 * Tracers see every call of a function that PIBE has inlined. The test traces in
 * an instance of its own, and so leaves other users of tracefs alone.
 */

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "../kselftest_harness.h"
#include "files.h"

#define TRACEFS		"/sys/kernel/debug/tracing/"
#define INSTANCE	TRACEFS "instances/pibe_selftest/"
#define PROBE		"pibe_selftest/call"
#define CALLS		1000

static int zero, sockets[2];

static bool get_parent(void)
{
	return getppid() >= 0;
}

static bool open_file(void)
{
	return !try_open("/dev/null", O_RDONLY);
}

static bool read_byte(void)
{
	char byte;

	return read(zero, &byte, 1) == 1;
}

static bool send_byte(void)
{
	char byte = 0;

	return send(sockets[0], &byte, 1, 0) == 1 && recv(sockets[1], &byte, 1, 0) == 1;
}

/*
 * Each operation calls its function once. It does so from another file, where
 * only PIBE can have inlined it.
 */
static const struct candidate {
	const char *function;
	bool (*operation)(void);
} candidates[] = {
	{ "__task_pid_nr_ns", get_parent },
	{ "do_filp_open", open_file },
	{ "fd_install", open_file },
	{ "fdget_pos", read_byte },
	{ "security_file_open", open_file },
	{ "security_socket_sendmsg", send_byte },
};

static bool lists(const char *path, const char *function)
{
	char *text = read_file(path), *rest = text, *line;
	bool found = false;

	while (!found && (line = strsep(&rest, "\n")))
		found = !strcmp(line, function);
	free(text);
	return found;
}

static const struct candidate *next_inlined(const struct candidate *from)
{
	for (; from < candidates + ARRAY_SIZE(candidates); from++) {
		if (lists(PIBE_DIR "inlined", from->function))
			return from;
	}
	return NULL;
}

static void attach_ftrace(const char *function)
{
	write_file(INSTANCE "set_ftrace_filter", function);
	write_file(INSTANCE "current_tracer", "function");
}

static void attach_probe(char kind, const char *function)
{
	char command[128];

	snprintf(command, sizeof(command), "%c:" PROBE " %s", kind, function);
	write_file(TRACEFS "kprobe_events", command);
	write_file(INSTANCE "events/" PROBE "/enable", "1");
}

static void attach_kprobe(const char *function)
{
	attach_probe('p', function);
}

static void attach_kretprobe(const char *function)
{
	attach_probe('r', function);
}

static void detach(void)
{
	rmdir(INSTANCE);
	try_write(TRACEFS "kprobe_events", "-:" PROBE);
}

/* The events of @times operations, with those of starting and stopping the trace; or -1. */
static long count_events(const struct candidate *candidate, int times)
{
	static const char heading[] = "entries-written: ";
	bool succeeded = true;
	char *trace, *counts;
	long written = -1;

	try_open(INSTANCE "trace", O_WRONLY | O_TRUNC);
	write_file(INSTANCE "tracing_on", "1");
	while (times--)
		succeeded &= candidate->operation();
	write_file(INSTANCE "tracing_on", "0");

	trace = read_file(INSTANCE "trace");
	counts = strstr(trace, heading);
	if (succeeded && counts)
		written = atol(strchr(counts, '/') + 1);
	free(trace);
	return written;
}

FIXTURE(tracer) {};

FIXTURE_VARIANT(tracer) {
	void (*attach)(const char *function);
	/* The file that the tracer needs, and the one that restricts it to a process. */
	const char *control, *pid_filter;
};

FIXTURE_VARIANT_ADD(tracer, ftrace) {
	attach_ftrace, TRACEFS "set_ftrace_filter", INSTANCE "set_ftrace_pid"
};

FIXTURE_VARIANT_ADD(tracer, kprobe) {
	attach_kprobe, TRACEFS "kprobe_events", INSTANCE "set_event_pid"
};

FIXTURE_VARIANT_ADD(tracer, kretprobe) {
	attach_kretprobe, TRACEFS "kprobe_events", INSTANCE "set_event_pid"
};

FIXTURE_SETUP(tracer)
{
	if (access(variant->control, F_OK))
		SKIP(return, "%s is missing", variant->control);
	zero = open("/dev/zero", O_RDONLY);
	ASSERT_LE(0, zero);
	ASSERT_EQ(0, socketpair(AF_UNIX, SOCK_DGRAM, 0, sockets));
}

FIXTURE_TEARDOWN_PARENT(tracer)
{
	detach();
}

TEST_F(tracer, sees_every_call)
{
	const struct candidate *each;
	char pid[16];

	snprintf(pid, sizeof(pid), "%d", getpid());
	for (each = next_inlined(candidates); each; each = next_inlined(each + 1)) {
		bool was_attached = lists(PIBE_DIR "attached", each->function);
		long overhead;

		TH_LOG("tracing %s", each->function);
		ASSERT_EQ(0, mkdir(INSTANCE, 0700));
		write_file(INSTANCE "tracing_on", "0");
		write_file(variant->pid_filter, pid);
		variant->attach(each->function);
		EXPECT_TRUE(lists(PIBE_DIR "attached", each->function));

		overhead = count_events(each, 0);
		EXPECT_EQ(CALLS, count_events(each, CALLS) - overhead);

		detach();
		EXPECT_EQ(was_attached, lists(PIBE_DIR "attached", each->function));
	}
}

int main(int argc, char **argv)
{
	require_file(PIBE_DIR "attached", "CONFIG_PIBE_OPTIMIZE, and ftrace or kprobes");
	if (!next_inlined(candidates))
		ksft_exit_skip("none of the functions that this test can call is inlined\n");
	return test_harness_run(argc, argv);
}
