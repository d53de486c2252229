/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _OBJTOOL_PIBE_SWITCHES_H
#define _OBJTOOL_PIBE_SWITCHES_H

#include "marks.h"

/* If the plugin has left marks, add the sections of arch/x86/pibe/switch/plan.h. */
int plan_switches(const struct call_graph *graph);

#endif /* _OBJTOOL_PIBE_SWITCHES_H */
