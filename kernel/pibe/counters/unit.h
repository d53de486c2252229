/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What the LLVM plugin adds to each link (vmlinux or a module) that it
 * instruments. scripts/pibe/plugin/Transform/Instrument.cpp writes these layouts.
 */
#ifndef _KERNEL_PIBE_COUNTERS_UNIT_H
#define _KERNEL_PIBE_COUNTERS_UNIT_H

#include <linux/types.h>

#include "../common/kind.h"

/* alloc_percpu() gives at most 32 KiB at a time. */
#define PIBE_CHUNK_COUNTERS	4096

/**
 * struct pibe_site - one call in the source
 * @caller: offset in &pibe_unit.strings of the calling function's name
 * @callee: likewise of the callee's; unused if the target is known only at run time
 * @place: likewise of where the call stands in the caller
 * @kind: an &enum pibe_kind
 */
struct pibe_site {
	u32 caller;
	u32 callee;
	u32 place;
	u32 kind;
};

/**
 * struct pibe_function - a function whose address is taken
 * @addr: its entry point
 * @name: offset in &pibe_unit.strings of its file-qualified name
 */
struct pibe_function {
	const void *addr;
	u64 name;
};

/**
 * struct pibe_unit - the call sites of one link
 * @chunks: DIV_ROUND_UP(@nr_fixed, PIBE_CHUNK_COUNTERS) pointers, NULL at first.
 *	Site i loads chunks[i / PIBE_CHUNK_COUNTERS] and, unless that is NULL,
 *	increments this CPU's counter i % PIBE_CHUNK_COUNTERS in one instruction.
 * @sites: @nr_fixed sites with a fixed callee, then those that call
 *	__pibe_count_target(), @nr_sites in all
 * @functions: @nr_functions entries, in no order, without init and exit text
 * @strings: the names, each ending in a NUL
 * @nr_fixed: see @sites
 * @nr_sites: see @sites
 * @nr_functions: see @functions
 */
struct pibe_unit {
	u64 __percpu **chunks;
	const struct pibe_site *sites;
	const struct pibe_function *functions;
	const char *strings;
	u32 nr_fixed;
	u32 nr_sites;
	u32 nr_functions;
};

/* Each instrumented link defines its own. */
extern const struct pibe_unit __pibe_unit;

/* Called before each indirect or static call, whether counting is on or not. */
void __pibe_count_target(const struct pibe_site *site, const void *target);

#endif /* _KERNEL_PIBE_COUNTERS_UNIT_H */
