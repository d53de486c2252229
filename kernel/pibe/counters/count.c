// SPDX-License-Identifier: GPL-2.0
/*
 * The function that instrumented code calls before each indirect call. It runs
 * in NMIs, in early boot and inside lockdep, so it takes no lock and calls
 * nothing.
 */

#include <linux/cache.h>
#include <linux/export.h>

#include "table.h"

/*
 * This is written under profile_lock. It must not be in .bss, because counted
 * calls run before the kernel has cleared that.
 */
const struct pibe_table *pibe_active_table __read_mostly;

noinstr void __pibe_count_target(const struct pibe_site *site, const void *target)
{
	/* The address dependency pairs with the release in set_counting(). */
	const struct pibe_table *table = READ_ONCE(pibe_active_table);

	/* A static_call_cond() with no target calls nothing. */
	if (table && target)
		pibe_table_count(table, site, (unsigned long)target);
}
/* The plugin adds this call to every module, whatever its licence. */
EXPORT_SYMBOL(__pibe_count_target);
