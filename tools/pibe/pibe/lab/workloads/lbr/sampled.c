// SPDX-License-Identifier: GPL-2.0
/*
 * Run a command in a guest, and have lbr.c record branches while it runs.
 *
 * Usage: sampled COMMAND [ARGUMENT...]
 */

#include <err.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../marker.h"
#include "lbr.h"

int main(int argc, char **argv)
{
	pid_t child;
	int status;

	if (argc < 2)
		errx(2, "usage: sampled COMMAND [ARGUMENT...]");

	MARK(MARKER_SAMPLE);
	child = fork();
	if (!child) {
		execvp(argv[1], argv + 1);
		err(127, "%s", argv[1]);
	}
	if (child < 0 || waitpid(child, &status, 0) < 0)
		err(1, "%s", argv[1]);
	MARK(MARKER_PAUSE);
	return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}
