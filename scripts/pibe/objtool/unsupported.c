// SPDX-License-Identifier: GPL-2.0

#include <stdio.h>

#include "pibe.h"

int pibe_run(const char *name)
{
	fprintf(stderr, "error: objtool: --pibe supports only x86-64\n");
	return 1;
}
