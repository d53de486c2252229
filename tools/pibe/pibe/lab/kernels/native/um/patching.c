// SPDX-License-Identifier: GPL-2.0
/*
 * The text_poke functions that PIBE's switches use, for User-Mode Linux. It has
 * one CPU, so it is enough to have the host make the pages writable.
 */

#include <linux/cache.h>
#include <linux/irqflags.h>
#include <linux/mm.h>
#include <asm/text-patching.h>
#include <os.h>

void text_poke_early(void *addr, const void *opcode, size_t len)
{
	void *first = PTR_ALIGN_DOWN(addr, PAGE_SIZE);
	size_t span = addr + len - first;

	guard(irqsave)();
	if (os_protect_memory(first, span, 1, 1, 1))
		panic("pibe: cannot write to the text\n");
	memcpy(addr, opcode, len);
	os_protect_memory(first, span, 1, 0, 1);
}

void *text_poke_copy_locked(void *addr, const void *opcode, size_t len, bool core_ok)
{
	text_poke_early(addr, opcode, len);
	return addr;
}

void text_poke_queue(void *addr, const void *opcode, size_t len, const void *emulate)
{
	text_poke_early(addr, opcode, len);
}

void text_poke_finish(void)
{
}
