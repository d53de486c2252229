// SPDX-License-Identifier: GPL-2.0
/* Calls one() and two() before and after it turns each NOP in jump_table into a jump. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#define PAGE_SIZE	4096
#define JMP32		0xe9
#define JMP32_SIZE	5

extern const struct jump_entry {
	uint8_t *code, *target;
} __start_jump_table[], __stop_jump_table[];

long one(void), two(void);

void __SCT__hook(void)
{
}

int main(void)
{
	printf("off: %ld %ld\n", one(), two());
	for (const struct jump_entry *e = __start_jump_table; e < __stop_jump_table; e++) {
		uint8_t *page = e->code - (uintptr_t)e->code % PAGE_SIZE;
		int32_t distance = e->target - (e->code + JMP32_SIZE);

		if (mprotect(page, e->code + JMP32_SIZE - page, PROT_READ | PROT_WRITE | PROT_EXEC))
			return 1;
		e->code[0] = JMP32;
		memcpy(e->code + 1, &distance, sizeof(distance));
	}
	printf("on: %ld %ld\n", one(), two());
	return 0;
}
