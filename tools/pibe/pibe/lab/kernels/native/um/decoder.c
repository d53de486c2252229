// SPDX-License-Identifier: GPL-2.0
/* The instruction decoder of arch/x86, with which JumpSwitches check their targets. */

#include "../../x86/lib/inat.c"
#include "../../x86/lib/insn.c"
