// SPDX-License-Identifier: GPL-2.0

#include "naps.h"

void inner(enum place wanted)
{
	NAP_AT(INNER_FIRST);
	SLOWLY_NAP_AT(INNER_SLOW);
	NAP_AT(INNER_LAST);
}
