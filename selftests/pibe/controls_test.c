// SPDX-License-Identifier: GPL-2.0
/* The files in /sys/kernel/debug/pibe/: what they take, and what they show. */

#include <fcntl.h>
#include <regex.h>
#include <sys/utsname.h>

#include "../kselftest_harness.h"
#include "files.h"
#include "profile.h"

static unsigned long counted_writes(void)
{
	struct profile profile = read_profile();

	return calls(&profile, NULL, "write_full", NULL);
}

static bool has_match(const char *text, const char *pattern)
{
	regex_t regex;
	bool found;

	if (regcomp(&regex, pattern, REG_EXTENDED | REG_NOSUB))
		ksft_exit_fail_msg("bad pattern %s\n", pattern);
	found = !regexec(&regex, text, 0, NULL, 0);
	regfree(&regex);
	return found;
}

FIXTURE(controls) {};

FIXTURE_SETUP(controls)
{
	start_counting();
}

FIXTURE_TEARDOWN(controls)
{
	stop_counting();
}

TEST_F(controls, enable_and_status_show_the_state)
{
	EXPECT_STREQ("1\n", read_file(PIBE_DIR "enable"));
	EXPECT_STREQ("on", status_value("counters"));

	write_file(PIBE_DIR "enable", "0\n");
	EXPECT_STREQ("0\n", read_file(PIBE_DIR "enable"));
	EXPECT_STREQ("off", status_value("counters"));
}

TEST_F(controls, disabling_freezes_every_count)
{
	char *before;

	write_to_dev_full(3);
	stop_counting();
	before = read_file(PIBE_DIR "edges");
	write_to_dev_full(10);
	EXPECT_EQ(0, strcmp(before, read_file(PIBE_DIR "edges")));
	EXPECT_EQ(3, counted_writes());
}

TEST_F(controls, enabling_carries_on)
{
	write_to_dev_full(1);
	write_file(PIBE_DIR "enable", "1\n");
	write_to_dev_full(2);
	stop_counting();
	write_file(PIBE_DIR "enable", "1");
	write_to_dev_full(4);
	EXPECT_EQ(7, counted_writes());
}

TEST_F(controls, reset_while_counting)
{
	write_to_dev_full(10);
	write_file(PIBE_DIR "reset", "1\n");
	write_to_dev_full(3);
	EXPECT_EQ(3, counted_writes());
}

TEST_F(controls, reset_while_stopped_leaves_nothing)
{
	stop_counting();
	ASSERT_LT(0, read_profile().nr_edges);
	write_file(PIBE_DIR "reset", "1");
	EXPECT_EQ(0, read_profile().nr_edges);
	EXPECT_STREQ("0\n", read_file(PIBE_DIR "enable"));
}

TEST_F(controls, bad_writes_change_nothing)
{
	static const char *const bad[] = {
		"", "\n", "2", "-1", "00", "01", "10", "1x", " 1", "0 ", "1\n\n", "y", "n", "off",
	};

	write_to_dev_full(3);
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		EXPECT_EQ(EINVAL, try_write(PIBE_DIR "enable", bad[i]))
			TH_LOG("enable took \"%s\"", bad[i]);
		EXPECT_EQ(EINVAL, try_write(PIBE_DIR "reset", bad[i]))
			TH_LOG("reset took \"%s\"", bad[i]);
	}
	EXPECT_EQ(EINVAL, try_write(PIBE_DIR "reset", "0"));
	EXPECT_NE(0, try_write(PIBE_DIR "edges", "1"));
	EXPECT_NE(0, try_write(PIBE_DIR "status", "1"));

	EXPECT_STREQ("1\n", read_file(PIBE_DIR "enable"));
	EXPECT_EQ(3, counted_writes());
}

TEST_F(controls, edges_are_hottest_first_and_never_zero)
{
	struct profile profile = read_profile();

	ASSERT_LT(1, profile.nr_edges);
	for (size_t i = 1; i < profile.nr_edges; i++)
		ASSERT_GE(profile.edges[i - 1].count, profile.edges[i].count);
	EXPECT_LT(0, profile.edges[profile.nr_edges - 1].count);
}

TEST_F(controls, header_names_this_kernel)
{
	struct utsname host;
	char *line;

	ASSERT_EQ(0, uname(&host));
	ASSERT_LT(0, asprintf(&line, "\n# kernel %s\n", host.release));
	EXPECT_NE(NULL, strstr(read_file(PIBE_DIR "edges"), line));
}

TEST_F(controls, status_has_every_key)
{
	static const char *const expected[][2] = {
		{ "retpoline", "^(on|off)" },
		{ "return-retpoline", "^(on|off)" },
		{ "lvi", "^(on|off)" },
		{ "profile", "^none$" },
		{ "policy", "^none$" },
		{ "sites", "^[1-9][0-9]*$" },
		{ "slots", "^[1-9][0-9]* of [1-9][0-9]*$" },
		{ "dropped", "^0$" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(expected); i++) {
		const char *value = status_value(expected[i][0]);

		EXPECT_TRUE(value && has_match(value, expected[i][1]))
			TH_LOG("%s: %s", expected[i][0], value);
	}
}

TEST_F(controls, no_file_shows_an_address)
{
	/*
	 * Matches an address in hexadecimal, as an offset from a symbol, or in
	 * decimal.
	 */
	const char *address = "ffff[0-9a-f]{12}|[^0-9A-Za-z_]0x|[0-9]{20}";

	ASSERT_TRUE(has_match(read_file("/proc/kallsyms"), address));
	EXPECT_FALSE(has_match(read_file(PIBE_DIR "edges"), address));
	EXPECT_FALSE(has_match(read_file(PIBE_DIR "status"), address));
}

int main(int argc, char **argv)
{
	require_file(PIBE_DIR "edges", "CONFIG_PIBE_PROFILE_COUNTERS");
	return test_harness_run(argc, argv);
}
