// SPDX-License-Identifier: GPL-2.0
/*
 * The boot option pibe_defence=NAME keeps one of the three defences, or none,
 * by patching the others out. The code then matches that of an x86 kernel built
 * with that defence alone, on a CPU that needs no stock thunk. As in that
 * kernel, a site that is patched here gets no switch.
 */
#include <linux/init.h>
#include <linux/irqflags.h>
#include <linux/mm.h>
#include <linux/string.h>
#include <linux/unaligned.h>
#include <asm/nospec-branch.h>
#include <asm/sections.h>
#include <asm/text-patching.h>
#include <os.h>

#include "../../x86/pibe/harden/harden.h"
#include "bench.h"

#define MODRM_CALL	0xd0
#define MODRM_JMP	0xe0

static char *defence __initdata;

static int __init choose_defence(char *name)
{
	defence = name;
	return 1;
}
__setup("pibe_defence=", choose_defence);

/*
 * Call @patch for each direct call or jump to @target. No table lists those
 * sites, so search the text for their five bytes. The chance that other bytes
 * match is about one in 2^39 at each place.
 */
static void __init patch_branches(const void *target, void (*patch)(u8 *site, int reg), int reg)
{
	for (u8 *site = (u8 *)_stext; site + JMP32_INSN_SIZE <= (u8 *)_etext; site++) {
		if ((*site == CALL_INSN_OPCODE || *site == JMP32_INSN_OPCODE) &&
		    site + JMP32_INSN_SIZE + get_unaligned((s32 *)(site + 1)) == target)
			patch(site, reg);
	}
}

static void __init bare_return(u8 *site, int unused)
{
	memcpy(site, "\xc3\xcc\xcc\xcc\xcc", JMP32_INSN_SIZE);
}

static void __init fenced_return(u8 *site, int unused)
{
	put_unaligned(pibe_fenced_return - (site + JMP32_INSN_SIZE), (s32 *)(site + 1));
}

static void __init write_indirect(u8 *site, u8 modrm, int reg)
{
	const u8 rex = 0x40 | reg >> 3;
	const u8 code[JMP32_INSN_SIZE] = { rex, 0xff, modrm | (reg & 7), 0x66, 0x90 };

	memcpy(site, code, sizeof(code));
}

static void __init bare_indirect(u8 *site, int reg)
{
	write_indirect(site, *site == CALL_INSN_OPCODE ? MODRM_CALL : MODRM_JMP, reg);
}

static void __init leave_defence(void)
{
	if (!strcmp(defence, "lvi")) {
		/* The fence for indirect branches is inside their retpolines. */
		patch_branches(pibe_return_thunk, fenced_return, 0);
		return;
	}

	bare_return(pibe_fenced_return, 0);
	if (strcmp(defence, "return"))
		patch_branches(pibe_return_thunk, bare_return, 0);
	if (!strcmp(defence, "retpoline"))
		return;

	for (int reg = 0; reg < PIBE_NR_REGISTERS; reg++) {
		/*
		 * For "none", the sites still go to the thunks, which become
		 * plain jumps. Call switches can then be timed alone.
		 */
		if (!strcmp(defence, "return"))
			patch_branches(__x86_indirect_thunk_array[reg], bare_indirect, reg);
		write_indirect(__x86_indirect_thunk_array[reg], MODRM_JMP, reg);
	}
}

static int __init apply_defence(void)
{
	static const char *const names[] = { "none", "retpoline", "return", "lvi" };
	void *text = PTR_ALIGN_DOWN((void *)_stext, PAGE_SIZE);
	size_t size = (void *)_etext - text;

	if (!defence)
		return 0;
	if (match_string(names, ARRAY_SIZE(names), defence) < 0)
		panic("pibe: no defence is called %s\n", defence);

	scoped_guard(irqsave) {
		if (os_protect_memory(text, size, 1, 1, 1))
			panic("pibe: cannot write to the text\n");
		leave_defence();
		os_protect_memory(text, size, 1, 0, 1);
	}
	print("\ndefence: chosen\n");
	return 0;
}
/* This must run before the arch_initcall that applies the switches. */
core_initcall(apply_defence);
