// SPDX-License-Identifier: GPL-2.0

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../kselftest.h"
#include "files.h"

char *read_fd(int fd)
{
	char block[BUFSIZ], *text;
	size_t size;
	FILE *out = open_memstream(&text, &size);
	ssize_t len;

	if (!out)
		err(KSFT_FAIL, "open_memstream");
	while ((len = read(fd, block, sizeof(block))) > 0)
		fwrite(block, 1, len, out);
	if (len < 0 || fclose(out))
		err(KSFT_FAIL, "read");
	return text;
}

char *read_file(const char *path)
{
	int fd = open(path, O_RDONLY);
	char *text;

	if (fd < 0)
		err(KSFT_FAIL, "%s", path);
	text = read_fd(fd);
	close(fd);
	return text;
}

int try_open(const char *path, int flags)
{
	int fd = open(path, flags);

	return fd < 0 ? errno : close(fd);
}

int try_write(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY);
	int error;

	if (fd < 0)
		return errno;
	error = write(fd, text, strlen(text)) < 0 ? errno : 0;
	close(fd);
	return error;
}

void write_file(const char *path, const char *text)
{
	errno = try_write(path, text);
	if (errno)
		err(KSFT_FAIL, "writing %s to %s", text, path);
}

const char *status_value(const char *key)
{
	static char *status;
	char *rest, *line;

	free(status);
	status = read_file(PIBE_DIR "status");
	for (rest = status; (line = strsep(&rest, "\n"));) {
		if (!strcmp(strsep(&line, ":"), key) && line)
			return line + strspn(line, " ");
	}
	return NULL;
}

void require_file(const char *path, const char *option)
{
	if (access(path, F_OK))
		ksft_exit_skip("%s: %m; run as root on a kernel with %s\n", path, option);
}
