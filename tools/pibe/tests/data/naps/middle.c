// SPDX-License-Identifier: GPL-2.0

#include "naps.h"

void middle(enum place wanted)
{
	NAP_AT(MIDDLE_BEFORE);
	inner(wanted);
	NAP_AT(MIDDLE_AFTER);
	SLOWLY_NAP_AT(MIDDLE_SLOW);
}
