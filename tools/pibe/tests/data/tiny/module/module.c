// SPDX-License-Identifier: GPL-2.0
#include "tiny.h"

__attribute__((section(".text.second"))) static LEAF(module_leaf)

__attribute__((section(".text.third"))) void module_work(void)
{
	module_leaf();
	wrapper();
	__SCT__hook();
	barrier();
}

LEAF(module_first)

__attribute__((section(".text.last"))) void module_patched(void)
{
	__asm__ volatile(ALTERNATIVE("call leaf", "call other_leaf"));
	__asm__ volatile(ALTERNATIVE("rep movsb", ""));
	__asm__ volatile(PARAVIRT_SITE("call *pv_ops(%rip)"));
}
