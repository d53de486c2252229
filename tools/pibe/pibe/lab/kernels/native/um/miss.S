/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Build x86's code that records the misses of JumpSwitches. This kernel has one
 * CPU, so its per-CPU variables are plain ones.
 */

#define PER_CPU_VAR(variable) variable(%rip)

#include "../../x86/pibe/jumpswitch/miss.S"
