// SPDX-License-Identifier: GPL-2.0
/*
 * Apply the switches at boot, handle pibe=, and report the switches in the
 * status file. In an x86 kernel, arch/x86/pibe/harden/ does this.
 */

#include <linux/init.h>
#include <linux/pibe.h>
#include <linux/seq_buf.h>
#include <linux/string.h>
#include <asm/nospec-branch.h>

#include "../../x86/pibe/switch/switch.h"

static struct pibe_switch_totals switches;

void pibe_describe_defences(struct seq_buf *out)
{
	seq_buf_printf(out, "switches: %u returns, %u calls\n", switches.returns, switches.calls);
}

#ifdef CONFIG_PIBE_STUBS
static void *return_thunk __initdata = __x86_return_thunk;
static void *indirect_thunks __initdata = __x86_indirect_thunk_array;

static int __init limit_switches(char *option)
{
	if (!strcmp(option, "noswitch"))
		indirect_thunks = NULL;
	else if (strcmp(option, "noreturnswitch"))
		return 0;
	return_thunk = NULL;
	return 1;
}
__setup("pibe=", limit_switches);

static int __init apply_switches(void)
{
	switches = pibe_apply_switches(return_thunk, indirect_thunks);
	return 0;
}
arch_initcall(apply_switches);
#endif
