// SPDX-License-Identifier: GPL-2.0
/* Every file in /sys/kernel/debug/pibe/, whichever options made it, is for root alone. */

#include <fcntl.h>
#include <glob.h>
#include <linux/capability.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "../kselftest_harness.h"
#include "files.h"

#define NOBODY 65534

static void expect_opens(struct __test_metadata *_metadata, const glob_t *files, int error)
{
	for (size_t i = 0; i < files->gl_pathc; i++) {
		const char *name = files->gl_pathv[i];
		struct stat info;

		ASSERT_EQ(0, stat(name, &info));
		EXPECT_EQ(0, info.st_mode & 0077)
			TH_LOG("%s", name);
		EXPECT_EQ(error, try_open(name, info.st_mode & 0400 ? O_RDONLY : O_WRONLY))
			TH_LOG("%s", name);
	}
}

FIXTURE(access) {
	glob_t files;
};

FIXTURE_SETUP(access)
{
	/* Enter the directory first, so that the mode of debugfs's root plays no part. */
	ASSERT_EQ(0, chdir(PIBE_DIR));
	ASSERT_EQ(0, glob("*", 0, NULL, &self->files));
	expect_opens(_metadata, &self->files, 0);
}

FIXTURE_TEARDOWN(access)
{
	globfree(&self->files);
}

TEST_F(access, other_users_are_refused)
{
	ASSERT_EQ(0, setuid(NOBODY));
	expect_opens(_metadata, &self->files, EACCES);
}

TEST_F(access, root_needs_its_capability)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct caps[_LINUX_CAPABILITY_U32S_3];

	ASSERT_EQ(0, syscall(SYS_capget, &header, caps));
	caps[CAP_TO_INDEX(CAP_SYS_ADMIN)].effective &= ~CAP_TO_MASK(CAP_SYS_ADMIN);
	ASSERT_EQ(0, syscall(SYS_capset, &header, caps));
	expect_opens(_metadata, &self->files, EPERM);
}

int main(int argc, char **argv)
{
	require_file(PIBE_DIR "status", "CONFIG_PIBE");
	return test_harness_run(argc, argv);
}
