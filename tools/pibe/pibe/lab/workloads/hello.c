// SPDX-License-Identifier: GPL-2.0
/* The program that the process tests execute, with standard output closed. */

#include <unistd.h>

int main(void)
{
	static const char greeting[] = "Hello\n";

	write(STDOUT_FILENO, greeting, sizeof(greeting) - 1);
	return 0;
}
