// SPDX-License-Identifier: GPL-2.0

#include "naps.h"

void outer(enum place wanted)
{
	NAP_AT(OUTER_BEFORE);
	middle(wanted);
	NAP_AT(OUTER_AFTER);
}
