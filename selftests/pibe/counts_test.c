// SPDX-License-Identifier: GPL-2.0
/* The profile holds exactly the calls that were made. */

#include <err.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/syscall.h>

#include "../kselftest_harness.h"
#include "files.h"
#include "module/pibe_selftest.h"
#include "profile.h"

#define MODULE		"pibe_selftest"
#define MODULE_DIR	"/sys/kernel/debug/" MODULE "/"
#define CPU1_ONLINE	"/sys/devices/system/cpu/cpu1/online"

static void load_module(void)
{
	int fd = open("module/" MODULE ".ko", O_RDONLY);

	if (fd < 0 || syscall(SYS_finit_module, fd, "", 0))
		err(KSFT_FAIL, "loading module/" MODULE ".ko");
	close(fd);
}

static void unload_module(void)
{
	if (syscall(SYS_delete_module, MODULE, 0) && errno != ENOENT)
		err(KSFT_FAIL, "unloading " MODULE);
}

static bool move_to_cpu(int cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	return !sched_setaffinity(0, sizeof(set), &set);
}

static unsigned long module_tally(void)
{
	return strtoul(read_file(MODULE_DIR "pairs"), NULL, 10);
}

static struct profile finish(void)
{
	stop_counting();
	return read_profile();
}

static void expect_pairs(struct __test_metadata *_metadata, struct profile profile,
			 unsigned long pairs)
{
	EXPECT_EQ(pairs, calls(&profile, "call_pair", "direct_target", "direct"));
	EXPECT_EQ(pairs, calls(&profile, "call_pair", "indirect_target", "indirect"));
	EXPECT_EQ(0, profile.dropped);
}

static void expect_wide(struct __test_metadata *_metadata, struct profile profile,
			unsigned long rounds)
{
	for (int k = WIDE_FIRST; k < WIDE_FIRST + WIDE_TARGETS; k++) {
		char name[16];

		snprintf(name, sizeof(name), "wide_%d", k);
		ASSERT_EQ(k * rounds, calls(&profile, "call_wide", name, "indirect"));
	}
}

FIXTURE(counts) {};

FIXTURE_SETUP(counts)
{
	start_counting();
	load_module();
}

FIXTURE_TEARDOWN(counts)
{
	stop_counting();
	unload_module();
}

TEST_F(counts, vmlinux_direct)
{
	struct profile profile;

	/* No compiler inlines this callee, which is variadic. */
	for (int i = 0; i < 123; i++)
		free(read_file("/proc/version"));
	profile = finish();
	EXPECT_EQ(123, calls(&profile, "fs/proc/version.c:version_proc_show",
			     "fs/seq_file.c:seq_printf", "direct"));
}

TEST_F(counts, vmlinux_indirect)
{
	struct profile profile;

	write_to_dev_full(321);
	profile = finish();
	EXPECT_EQ(321, calls(&profile, "fs/read_write.c:vfs_write",
			     "drivers/char/mem.c:write_full", "indirect"));
}

TEST_F(counts, module_loaded_while_counting)
{
	write_file(MODULE_DIR "run_pairs", "1000");
	expect_pairs(_metadata, finish(), 1000);
}

TEST_F(counts, module_loaded_before_counting)
{
	stop_counting();
	unload_module();
	load_module();
	write_file(MODULE_DIR "run_pairs", "5");

	write_file(PIBE_DIR "enable", "1");
	write_file(MODULE_DIR "run_pairs", "1000");
	expect_pairs(_metadata, finish(), 1000);
}

TEST_F(counts, two_cpus_at_once)
{
	int gate[2], status;
	char byte;

	if (!move_to_cpu(1))
		SKIP(return, "needs two CPUs");

	ASSERT_EQ(0, pipe(gate));
	for (int cpu = 0; cpu < 2; cpu++) {
		ASSERT_TRUE(move_to_cpu(cpu));
		if (fork())
			continue;
		/* The end of the file releases both children together. */
		close(gate[1]);
		_exit(read(gate[0], &byte, 1) || try_write(MODULE_DIR "run_wide", "1") ||
		      try_write(MODULE_DIR "run_pairs", "500000"));
	}
	close(gate[1]);
	for (int cpu = 0; cpu < 2; cpu++) {
		ASSERT_LT(0, wait(&status));
		ASSERT_EQ(0, status);
	}

	expect_pairs(_metadata, finish(), 2 * 500000);
	expect_wide(_metadata, read_profile(), 2);
}

TEST_F(counts, offline_cpu)
{
	struct profile profile;

	if (!move_to_cpu(1) || access(CPU1_ONLINE, W_OK))
		SKIP(return, "needs a CPU 1 that can go offline");
	write_file(MODULE_DIR "run_pairs", "1000");
	ASSERT_TRUE(move_to_cpu(0));

	write_file(CPU1_ONLINE, "0");
	profile = read_profile();
	write_file(CPU1_ONLINE, "1");
	expect_pairs(_metadata, profile, 1000);

	ASSERT_TRUE(move_to_cpu(1));
	write_file(MODULE_DIR "run_pairs", "1");
	expect_pairs(_metadata, finish(), 1001);
}

TEST_F(counts, hard_interrupts)
{
	struct profile profile;

	write_file(MODULE_DIR "run_irqs", "500");
	profile = finish();
	EXPECT_EQ(500, calls(&profile, NULL, "on_tick", "indirect"));
	EXPECT_EQ(500, calls(&profile, "on_tick", "call_pair", "direct"));
	expect_pairs(_metadata, profile, module_tally());
}

TEST_F(counts, nmis)
{
	struct profile profile;

	write_file(MODULE_DIR "run_nmis", "200");
	profile = finish();
	EXPECT_EQ(200, calls(&profile, "on_nmi", "call_pair", "direct"));
	expect_pairs(_metadata, profile, module_tally());
}

TEST_F(counts, hundreds_of_targets_at_one_site)
{
	write_file(MODULE_DIR "run_wide", "3");
	expect_wide(_metadata, finish(), 3);
}

TEST_F(counts, static_calls)
{
	struct profile profile;

	write_file(MODULE_DIR "run_static", "100");
	profile = finish();
	EXPECT_EQ(100, calls(&profile, "call_static", "first_static_target", "static"));
	EXPECT_EQ(200, calls(&profile, "call_static", "second_static_target", "static"));
	/* The static calls that were made without a target are not counted. */
	EXPECT_EQ(300, calls(&profile, "call_static", NULL, "static"));
}

TEST_F(counts, targets_in_init_and_exit_text)
{
	struct profile profile = read_profile();

	EXPECT_EQ(INIT_CALLS, calls(&profile, "call_wide", "init_target", "indirect"));

	unload_module();
	profile = finish();
	EXPECT_EQ(INIT_CALLS, calls(&profile, "call_wide", "init_target", "indirect"));
	EXPECT_EQ(EXIT_CALLS, calls(&profile, "call_wide", "exit_target", "indirect"));
}

TEST_F(counts, kept_after_unload)
{
	struct profile profile;

	write_file(MODULE_DIR "run_irqs", "10");
	unload_module();
	profile = finish();
	/* From vmlinux into the module, and within the module. */
	EXPECT_EQ(10, calls(&profile, NULL, "on_tick", "indirect"));
	EXPECT_EQ(10, calls(&profile, "on_tick", "call_pair", "direct"));

	write_file(PIBE_DIR "reset", "1");
	EXPECT_EQ(0, read_profile().nr_edges);
}

TEST_F(counts, reloads_add_up_and_give_back_their_slots)
{
	int slots_before = atoi(status_value("slots"));

	for (int i = 0; i < 10; i++) {
		write_file(MODULE_DIR "run_pairs", "100");
		write_file(MODULE_DIR "run_wide", "1");
		unload_module();
		load_module();
	}
	write_file(MODULE_DIR "run_pairs", "1");

	expect_pairs(_metadata, finish(), 10 * 100 + 1);
	expect_wide(_metadata, read_profile(), 10);
	EXPECT_GT(slots_before + WIDE_TARGETS, atoi(status_value("slots")));
}

TEST_F(counts, open_file_is_a_snapshot_that_outlives_the_module)
{
	int fd;

	write_file(MODULE_DIR "run_pairs", "100");
	fd = open(PIBE_DIR "edges", O_RDONLY);
	ASSERT_LE(0, fd);

	write_file(MODULE_DIR "run_pairs", "1");
	unload_module();
	write_file(PIBE_DIR "reset", "1");
	expect_pairs(_metadata, parse_profile(read_fd(fd)), 100);
}

int main(int argc, char **argv)
{
	require_file(PIBE_DIR "edges", "CONFIG_PIBE_PROFILE_COUNTERS");
	return test_harness_run(argc, argv);
}
