// SPDX-License-Identifier: GPL-2.0
/* The sampler's controls, and how it follows CPUs and modules, on replayed windows. */

#include <fcntl.h>

#include "../kselftest_harness.h"
#include "files.h"
#include "samples.h"
#include "text.h"

#define CPU1_ONLINE	"/sys/devices/system/cpu/cpu1/online"
#define NOBODY		65534
#define CALL		"branch\tvmlinux:do_exit+0x1/*\tvmlinux:schedule+0x0/*"
/* Where modules and JIT images could be, but far above any that are. */
#define NO_OBJECT	0xfffffffffe000000

static unsigned long caller, callee;
static char *boot_period, *boot_slots;

static void replay_calls(int times)
{
	while (times--)
		replay({ caller + 1, callee });
}

static unsigned long status_number(const char *key)
{
	return strtoul(status_value(key), NULL, 10);
}

/* This waits for ever if the status never gets there; the harness's timeout ends that. */
static void wait_for_status(const char *key, unsigned long at_least)
{
	while (status_number(key) < at_least)
		usleep(10000);
}

static unsigned long module_symbol(const char *name)
{
	char *symbols = read_file("/proc/kallsyms"), tail[128];
	const char *line;

	snprintf(tail, sizeof(tail), " %s\t[pibe_selftest]\n", name);
	line = strstr(symbols, tail);
	if (!line)
		ksft_exit_fail_msg("pibe_selftest lacks %s\n", name);
	return strtoul(line - strlen("ffffffffc0000000 t"), NULL, 16);
}

FIXTURE(sampler) {};

FIXTURE_SETUP(sampler)
{
	start_replay("");
}

FIXTURE_TEARDOWN(sampler)
{
	stop_replay();
	remove_module("pibe_selftest");
	write_file(PIBE_DIR "period", boot_period);
	write_file(PIBE_DIR "sample_slots", boot_slots);
}

TEST_F(sampler, counts_only_while_on)
{
	EXPECT_STREQ("1\n", read_file(PIBE_DIR "sample"));
	EXPECT_STREQ("on", status_value("sampler"));
	replay_calls(1);
	write_file(PIBE_DIR "sample", "1\n");
	replay_calls(2);

	write_file(PIBE_DIR "sample", "0\n");
	EXPECT_STREQ("0\n", read_file(PIBE_DIR "sample"));
	EXPECT_STREQ("off", status_value("sampler"));
	replay_calls(100);

	write_file(PIBE_DIR "sample", "1");
	replay_calls(4);
	EXPECT_EQ(7, sampled(CALL).count);
	EXPECT_EQ(7, samples_header("windows"));
	EXPECT_EQ(7, status_number("sampler-windows"));
}

TEST_F(sampler, counts_in_nmis)
{
	write_file(REPLAY_OPTIONS "nmi", "1");
	for (int i = 0; i < 100; i++) {
		/* Looking for a trampoline in the second target faults. */
		replay({ caller + 1, callee }, { callee + 1, NO_OBJECT });
	}
	EXPECT_EQ(100, sampled(CALL).count);
	EXPECT_EQ(300, sampled("*").count);
}

TEST_F(sampler, reset_while_on)
{
	replay_calls(10);
	write_file(PIBE_DIR "reset", "1");
	replay_calls(3);
	EXPECT_EQ(3, sampled("*").count);
	EXPECT_EQ(3, samples_header("windows"));
}

TEST_F(sampler, reset_while_off_frees_the_tables)
{
	replay_calls(10);
	write_file(PIBE_DIR "sample", "0");
	EXPECT_NE(NULL, status_value("sampler-slots"));
	write_file(PIBE_DIR "reset", "1");
	EXPECT_EQ(NULL, status_value("sampler-slots"));
	EXPECT_EQ(0, sampled("*").lines);
}

TEST_F(sampler, samples_are_a_snapshot)
{
	char *before;
	int fd;

	replay_calls(1);
	before = read_file(PIBE_DIR "samples");
	fd = open(PIBE_DIR "samples", O_RDONLY);
	write_file(PIBE_DIR "reset", "1");
	replay_calls(5);
	EXPECT_STREQ(before, read_fd(fd));
}

TEST_F(sampler, header_has_the_mean_period)
{
	write_file(PIBE_DIR "period", "1000\n");
	EXPECT_STREQ("1000\n", read_file(PIBE_DIR "period"));
	EXPECT_EQ(1000, samples_header("period"));

	write_file(REPLAY_OPTIONS "period", "2000");
	replay_calls(3);
	write_file(REPLAY_OPTIONS "period", "6000");
	replay_calls(1);
	EXPECT_EQ(3000, samples_header("period"));
}

TEST_F(sampler, bad_writes_change_nothing)
{
	static const char *const files[] = {
		PIBE_DIR "sample", PIBE_DIR "period", PIBE_DIR "sample_slots",
	};
	static const char *const bad[] = {
		"", "\n", "2", "63", "-5000", "5000x", " 5000", "0x1000", "5000\n\n", "on",
		"1000000001", "4294972296", "00000000000000000000000000000005000x",
	};

	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		char *before = read_file(files[i]);

		for (size_t j = 0; j < ARRAY_SIZE(bad); j++) {
			EXPECT_EQ(EINVAL, try_write(files[i], bad[j]))
				TH_LOG("%s took \"%s\"", files[i], bad[j]);
		}
		EXPECT_STREQ(before, read_file(files[i]));
	}
	EXPECT_EQ(EINVAL, try_write(PIBE_DIR "period", "999"));
	EXPECT_EQ(0, try_write(PIBE_DIR "period", "1000000000\n"));
	EXPECT_EQ(EINVAL, try_write(PIBE_DIR "sample_slots", "16777217"));
	EXPECT_NE(0, try_write(PIBE_DIR "samples", "1"));
}

TEST_F(sampler, open_file_gives_no_right_to_perf)
{
	int fd = open(PIBE_DIR "sample", O_WRONLY);
	int error;

	if (atoi(read_file("/proc/sys/kernel/perf_event_paranoid")) < 1)
		SKIP(return, "needs kernel.perf_event_paranoid above 0");

	write_file(PIBE_DIR "sample", "0");
	ASSERT_EQ(0, seteuid(NOBODY));
	error = write(fd, "1", 1) < 0 ? errno : 0;
	ASSERT_EQ(0, seteuid(0));

	EXPECT_EQ(EACCES, error);
	EXPECT_STREQ("off", status_value("sampler"));
	EXPECT_NE(NULL, status_value("sampler-error"));
}

TEST_F(sampler, full_table_says_so)
{
	write_file(PIBE_DIR "sample_slots", "64");
	write_file(PIBE_DIR "reset", "1");
	for (int i = 0; i < 100; i++)
		replay({ caller + i, callee });

	EXPECT_EQ(64, sampled("*").count);
	EXPECT_EQ(36, samples_header("dropped"));
	EXPECT_STREQ("36", status_value("sampler-dropped"));
	EXPECT_STREQ("64 of 64", status_value("sampler-slots"));
}

TEST_F(sampler, code_in_no_object_has_no_name)
{
	replay({ caller + 1, NO_OBJECT }, { NO_OBJECT + 9, caller + 6 });
	replay({ caller + 1, NO_OBJECT + 0x100 });

	EXPECT_EQ(2, sampled("branch\tvmlinux:do_exit+0x1/*\t\\[unknown]").count);
	EXPECT_EQ(1, sampled("branch\t\\[unknown]\tvmlinux:do_exit+0x6/*").count);
	EXPECT_EQ(2, sampled("*").lines);
	EXPECT_EQ(NULL, strstr(read_file(PIBE_DIR "samples"), "fffffe0"));
	EXPECT_EQ(NULL, strstr(read_file(PIBE_DIR "status"), "fffffe0"));
}

TEST_F(sampler, modules_keep_their_names)
{
	unsigned long target;

	for (int load = 0; load < 2; load++) {
		insert_module("pibe_selftest", "");
		target = module_symbol("indirect_target");
		replay({ caller + 1, target }, { target + 1, caller + 6 });
		remove_module("pibe_selftest");
	}
	EXPECT_EQ(0, status_number("sampler-slots"));

	/* The next module is likely to get these addresses, but must not get this sample. */
	replay({ caller + 1, target });
	insert_module("pibe_selftest", "");

	EXPECT_EQ(3, sampled("*\tpibe_selftest:indirect_target+0x*").lines);
	EXPECT_EQ(6, sampled("*\tpibe_selftest:indirect_target+0x*").count);
	EXPECT_EQ(1, sampled("*\t\\[unknown]").count);
}

TEST_F(sampler, init_text_keeps_its_names)
{
	write_file(REPLAY_OPTIONS "inits", "1");
	insert_module("pibe_selftest", "");
	EXPECT_EQ(1, sampled("branch\tpibe_replay:*\tpibe_selftest:*init*+0x0/*").count);
}

TEST_F(sampler, reset_forgets_unloaded_modules)
{
	insert_module("pibe_selftest", "");
	remove_module("pibe_selftest");
	EXPECT_NE(NULL, strstr(read_file(PIBE_DIR "samples"), "\n# object pibe_selftest "));
	write_file(PIBE_DIR "reset", "1");
	EXPECT_EQ(NULL, strstr(read_file(PIBE_DIR "samples"), "pibe_selftest"));
}

TEST_F(sampler, follows_cpu_hotplug)
{
	unsigned long cpus = sysconf(_SC_NPROCESSORS_ONLN);

	if (access(CPU1_ONLINE, W_OK))
		SKIP(return, "needs a CPU 1 that can go offline");

	EXPECT_EQ(cpus, status_number("sampler-cpus"));
	for (int restart = 0; restart < 2; restart++) {
		write_file(CPU1_ONLINE, "0");
		if (restart) {
			write_file(PIBE_DIR "sample", "0");
			write_file(PIBE_DIR "sample", "1");
		}
		EXPECT_EQ(cpus - 1, status_number("sampler-cpus"));
		write_file(CPU1_ONLINE, "1");
		wait_for_status("sampler-cpus", cpus);
	}
}

/* Start a timer in the sampler's place, and see if writing @value to @path stops it. */
static bool stops_the_interrupts(const char *path, const char *value)
{
	unsigned long interrupts;

	stop_replay();
	write_file(PIBE_DIR "period", "5000000");
	start_replay("timer=1");
	wait_for_status("sampler-empty", 20);

	write_file(path, value);
	interrupts = status_number("sampler-empty");
	usleep(50000);
	return interrupts == status_number("sampler-empty");
}

TEST_F(sampler, perf_calls_the_handler_until_stopped)
{
	EXPECT_TRUE(stops_the_interrupts(PIBE_DIR "sample", "0"));
	EXPECT_EQ(0, samples_header("windows"));
}

TEST_F(sampler, a_crash_stops_the_events)
{
	EXPECT_TRUE(stops_the_interrupts("/sys/module/pibe_replay/parameters/crash", "1"));
}

int main(int argc, char **argv)
{
	require_replay();
	require_file("/proc/kcore", "CONFIG_PROC_KCORE");

	load_text();
	caller = symbol_address("do_exit");
	callee = symbol_address("schedule");
	boot_period = read_file(PIBE_DIR "period");
	boot_slots = read_file(PIBE_DIR "sample_slots");
	return test_harness_run(argc, argv);
}
