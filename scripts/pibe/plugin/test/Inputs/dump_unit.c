// SPDX-License-Identifier: GPL-2.0
/*
 * Stands in for the kernel: runs workload() with counting off and then on, and
 * prints the unit as kernel/pibe/counters/unit.h describes it.
 */
#include <asm/prctl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

typedef uint32_t u32;
typedef uint64_t u64;
#define __percpu

#include "kernel/pibe/counters/unit.h"

#define MAX_CHUNKS 4

static const char *const kinds[] = {
	[PIBE_DIRECT] = "direct", [PIBE_BUILTIN] = "builtin", [PIBE_ASM] = "asm",
	[PIBE_INDIRECT] = "indirect", [PIBE_STATIC] = "static",
};

/* Chunk i is at offset (i + 1) * sizeof(per_cpu[0]) from the GS base. */
static u64 per_cpu[1 + MAX_CHUNKS][PIBE_CHUNK_COUNTERS];
static int counting;

void workload(void);

static const char *function_name(const void *addr)
{
	for (u32 i = 0; i < __pibe_unit.nr_functions; i++) {
		if (__pibe_unit.functions[i].addr == addr)
			return __pibe_unit.strings + __pibe_unit.functions[i].name;
	}
	return "[unknown]";
}

static void print_edge(u64 count, const struct pibe_site *site, const char *callee)
{
	printf("%lu\t%s\t%s\t%s\t%s\n", count, __pibe_unit.strings + site->caller, callee,
	       __pibe_unit.strings + site->place, kinds[site->kind]);
}

void __pibe_count_target(const struct pibe_site *site, const void *target)
{
	u32 index = site - __pibe_unit.sites;

	if (index < __pibe_unit.nr_fixed || index >= __pibe_unit.nr_sites)
		abort();
	if (counting)
		print_edge(1, site, function_name(target));
}

int main(void)
{
	if (syscall(SYS_arch_prctl, ARCH_SET_GS, per_cpu))
		abort();
	workload();

	for (u32 i = 0; i * PIBE_CHUNK_COUNTERS < __pibe_unit.nr_fixed; i++)
		__pibe_unit.chunks[i] = (u64 *)((i + 1) * sizeof(per_cpu[0]));
	counting = 1;
	workload();

	for (u32 i = 0; i < __pibe_unit.nr_fixed; i++) {
		const struct pibe_site *site = &__pibe_unit.sites[i];

		print_edge(per_cpu[1 + i / PIBE_CHUNK_COUNTERS][i % PIBE_CHUNK_COUNTERS], site,
			   __pibe_unit.strings + site->callee);
	}
	return 0;
}
