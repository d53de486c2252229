// SPDX-License-Identifier: GPL-2.0
/* Lockdown closes every file, the read-only ones too. It lasts until the next boot. */

#include <fcntl.h>
#include <glob.h>
#include <sys/stat.h>

#include "../kselftest_harness.h"
#include "files.h"

#define LOCKDOWN "/sys/kernel/security/lockdown"

static void expect_opens(struct __test_metadata *_metadata, int error)
{
	glob_t files;

	ASSERT_EQ(0, glob(PIBE_DIR "*", 0, NULL, &files));
	for (size_t i = 0; i < files.gl_pathc; i++) {
		const char *path = files.gl_pathv[i];
		struct stat info;

		ASSERT_EQ(0, stat(path, &info));
		EXPECT_EQ(error, try_open(path, info.st_mode & 0400 ? O_RDONLY : O_WRONLY))
			TH_LOG("%s", path);
	}
	globfree(&files);
}

TEST(lockdown_closes_every_file)
{
	expect_opens(_metadata, 0);
	write_file(LOCKDOWN, "integrity");
	expect_opens(_metadata, EPERM);
}

int main(int argc, char **argv)
{
	require_file(PIBE_DIR "status", "CONFIG_PIBE");
	require_file(LOCKDOWN, "CONFIG_SECURITY_LOCKDOWN_LSM");
	return test_harness_run(argc, argv);
}
