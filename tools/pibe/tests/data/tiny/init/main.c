// SPDX-License-Identifier: GPL-2.0
#include "tiny.h"

const char linux_banner[] = "Linux version 6.12.0-tiny (nobody@nowhere)";
void (*pv_ops[1])(void), *__SCK__hook;

void start_kernel(void)
{
	other_leaf();
	wrapper();
	barrier();
}

void indirect(void (*function)(void))
{
	function();
	barrier();
}

void tail(int condition)
{
	if (condition)
		leaf();
}

void indirect_tail(void (*function)(void))
{
	function();
}

void static_call(void)
{
	__SCT__hook();
	barrier();
}

void fill(void *to, unsigned long size)
{
	memset(to, 0, size);
	barrier();
}

void choose(void)
{
	__asm__ volatile(ALTERNATIVE("call leaf", "call other_leaf"));
}

void emulate(void)
{
	__asm__ volatile(ALTERNATIVE("rep movsb", "call leaf"));
}

void paravirt(void)
{
	__asm__ volatile(ALTERNATIVE("call *pv_ops(%rip)", "cli"));
}

void get_user(void)
{
	__asm__ volatile("call __get_user_%c0" : : "i"(8));
}

void labelled(void)
{
	JUMP_LABEL(on);
	return;
on:
	leaf();
	barrier();
}

void old_paravirt(void)
{
	__asm__ volatile(PARAVIRT_SITE("call *pv_ops(%rip)"));
}
