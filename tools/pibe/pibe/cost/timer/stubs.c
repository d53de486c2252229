// SPDX-License-Identifier: GPL-2.0
/* Write the switches that probes.S jumps to, with the kernel's own emitter. */

#include <sys/mman.h>

#include "switch/plan.h"
#include "switch/switch.h"
#include "timer.h"

_Static_assert(WIDE_ARMS * PIBE_MAX_ARM_SIZE + PIBE_STUB_END_SIZE <= STUB_SIZE, "no room");

const long pibe_poison = PIBE_POISON;
_Alignas(4096) u8 stubs[STUBS_SIZE];

static void write_stub(size_t place, int reg, const u8 *const *targets, unsigned int count,
		       const u8 *thunk)
{
	struct pibe_arm arms[WIDE_ARMS];
	struct pibe_switch sw = {
		.reg = reg,
		.thunk = (unsigned long)thunk,
		.poison = (unsigned long)&pibe_poison,
		.arms = arms,
		.nr_arms = count,
	};

	for (unsigned int i = 0; i < count; i++)
		arms[i] = (struct pibe_arm){ .target = (unsigned long)targets[i], .weight = 1 };
	pibe_emit_switch(stubs + place, (unsigned long)stubs + place, &sw);
}

const char *write_stubs(void)
{
	const u8 *site = after_return_switch_hit, *function = bare_function;
	const u8 *others[MISSED_ARMS];
	const int r11 = 11;

	for (int i = 0; i < MISSED_ARMS; i++)
		others[i] = wrong_way + i;

	memset(stubs, 0xcc, sizeof(stubs));
	write_stub(STUB_RETURN_HIT, PIBE_RETURN, &site, 1, wrong_way);
	write_stub(STUB_RETURN_WIDE, PIBE_RETURN, wide_sites, WIDE_ARMS, wrong_way);
	write_stub(STUB_RETURN_MISS, PIBE_RETURN, others, MISSED_ARMS, missed_return);
	write_stub(STUB_CALL_HIT, r11, &function, 1, wrong_way);
	write_stub(STUB_CALL_MISS, r11, others, MISSED_ARMS, missed_call);

	if (mprotect(stubs, sizeof(stubs), PROT_READ | PROT_EXEC))
		return "a security policy forbids this process to run code that it wrote";
	return NULL;
}
