// SPDX-License-Identifier: GPL-2.0
/* What instrumented code calls: in NMIs, in early boot and inside lockdep. */

#include <linux/cache.h>
#include <linux/export.h>

#include "table.h"

/* Written under profile_lock. Not in .bss: calls come before that is cleared. */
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
