// SPDX-License-Identifier: GPL-2.0
/* A module whose only function returns in the last five bytes of its text. */

#include <linux/module.h>

static int return_at_page_end(const char *value, const struct kernel_param *param)
{
	int result = 0;

	asm volatile(".balign %c1, 0x90; .skip %c1 - 5, 0x90" : "+a" (result) : "i" (PAGE_SIZE));
	return result;
}

module_param_call(run, return_at_page_end, NULL, NULL, 0200);
MODULE_PARM_DESC(run, "Write anything to run the function");

MODULE_DESCRIPTION("A branch at the very end of a module, for PIBE's tests");
MODULE_LICENSE("GPL");
