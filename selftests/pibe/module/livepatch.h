/* SPDX-License-Identifier: GPL-2.0 */
/* What the live patch's C and assembly agree on. */
#ifndef PIBE_LIVEPATCH_H
#define PIBE_LIVEPATCH_H

#define MAX_FUNCTIONS	128

#ifndef __ASSEMBLY__

extern void *const pibe_replacements[MAX_FUNCTIONS];

unsigned long pibe_count_call(unsigned int index);

#endif

#endif /* PIBE_LIVEPATCH_H */
