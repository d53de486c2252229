/* SPDX-License-Identifier: GPL-2.0 */
/* The product's recorder, for a kernel with one CPU. */

#define PER_CPU_VAR(variable) variable(%rip)

#include "../../x86/pibe/jumpswitch/miss.S"
