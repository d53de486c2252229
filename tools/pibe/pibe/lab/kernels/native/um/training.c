// SPDX-License-Identifier: GPL-2.0
/* Take a profile through debugfs, as a user would. */

#include <linux/fcntl.h>

#include "bench.h"

static void set_counting(const char *value)
{
	int fd = must(open, (long)"/debug/pibe/enable", O_WRONLY);

	must(write, fd, (long)value, 1);
	must(close, fd);
}

void start_counting(void)
{
	must(mkdir, (long)"/debug", 0755);
	must(mount, (long)"debugfs", (long)"/debug", (long)"debugfs");
	set_counting("1");
}

void print_profile(void)
{
	char buffer[512];
	long size;
	int fd;

	set_counting("0");
	fd = must(open, (long)"/debug/pibe/edges", O_RDONLY);
	print("\nprofile:\n");
	while ((size = must(read, fd, (long)buffer, sizeof(buffer) - 1))) {
		buffer[size] = '\0';
		print(buffer);
	}
	print("end of profile\n");
}
