// SPDX-License-Identifier: GPL-2.0
/* filtered N: make null system calls under N seccomp filters. */

#include <err.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../../workloads/marker.h"

#define CALLS 2000

/*
 * The filter reads an argument of the system call. Otherwise the kernel would
 * cache its verdict, and not run it.
 */
static void add_filter(void)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
			 offsetof(struct seccomp_data, args)),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { sizeof(code) / sizeof(*code), code };

	if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program))
		err(1, "seccomp");
}

static void make_calls(void)
{
	for (int i = 0; i < CALLS; i++)
		getppid();
}

int main(int argc, char **argv)
{
	if (argc != 2)
		errx(2, "usage: filtered N");
	for (int filters = atoi(argv[1]); filters > 0; filters--)
		add_filter();

	/*
	 * The filters last only as long as this process, so it must give a
	 * JumpSwitch kernel time to learn them before the counting starts.
	 */
	for (int epoch = 0; epoch < 4; epoch++) {
		make_calls();
		sleep(1);
	}
	MARK(MARKER_START);
	make_calls();
	MARK(MARKER_STOP);
	printf("filtered %s %d\n", argv[1], CALLS);
	return 0;
}
