// SPDX-License-Identifier: GPL-2.0
/* Lockdown closes every file, even the read-only ones that debugfs lets through. */

#include <fcntl.h>
#include <glob.h>
#include <sys/stat.h>

#include "../kselftest_harness.h"
#include "files.h"

TEST(lockdown_closes_every_file)
{
	glob_t files;

	ASSERT_EQ(0, glob(PIBE_DIR "*", 0, NULL, &files));
	for (size_t i = 0; i < files.gl_pathc; i++) {
		const char *path = files.gl_pathv[i];
		struct stat info;

		ASSERT_EQ(0, stat(path, &info));
		EXPECT_EQ(EPERM, try_open(path, info.st_mode & 0400 ? O_RDONLY : O_WRONLY))
			TH_LOG("%s", path);
	}
	globfree(&files);
}

int main(int argc, char **argv)
{
	require_file(PIBE_DIR "status", "CONFIG_PIBE");
	/* Only a reboot lifts lockdown, so the test does not impose it. */
	if (!strstr(read_file("/proc/cmdline"), "lockdown="))
		ksft_exit_skip("boot with lockdown=integrity\n");
	return test_harness_run(argc, argv);
}
