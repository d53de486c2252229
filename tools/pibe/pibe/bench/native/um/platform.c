// SPDX-License-Identifier: GPL-2.0
/* What arch/x86 gives PIBE, and User-Mode Linux does not. */

#include <linux/cache.h>
#include <linux/init.h>
#include <linux/mm.h>
#include <linux/pibe.h>
#include <linux/seq_buf.h>
#include <asm/nospec-branch.h>
#include <asm/text-patching.h>
#include <os.h>

#include "../../x86/pibe/switch.h"

static struct pibe_switch_totals switches;

void pibe_describe_defences(struct seq_buf *out)
{
	seq_buf_printf(out, "switches: %u returns, %u calls\n", switches.returns, switches.calls);
}

#ifdef CONFIG_PIBE_SWITCH
void __init text_poke_early(void *addr, const void *opcode, size_t len)
{
	void *first = PTR_ALIGN_DOWN(addr, PAGE_SIZE);
	size_t span = addr + len - first;

	if (os_protect_memory(first, span, 1, 1, 1))
		panic("pibe: cannot write to the text\n");
	memcpy(addr, opcode, len);
	os_protect_memory(first, span, 1, 0, 1);
}

static int __init apply_switches(void)
{
	switches = pibe_apply_switches(__x86_return_thunk, __x86_indirect_thunk_array);
	return 0;
}
arch_initcall(apply_switches);
#endif
