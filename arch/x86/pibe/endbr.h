/* SPDX-License-Identifier: GPL-2.0 */
/*
 * IBT does not check the target of a RET, and so cannot see through a
 * retpoline. PIBE's retpolines therefore look for the target's ENDBR
 * themselves.
 */
#ifndef _ARCH_X86_PIBE_ENDBR_H
#define _ARCH_X86_PIBE_ENDBR_H

/* Each entry of pibe_endbr_thunk_array takes 2^6 bytes. */
#define PIBE_ENDBR_THUNK_ORDER	6

/* ENDBR64, as a little-endian number. */
#define PIBE_ENDBR		0xfa1e0ff3

#ifndef __ASSEMBLY__

#include <linux/types.h>

extern u8 pibe_endbr_thunk_array[];

void pibe_catch_missing_endbr(void);

#ifdef CONFIG_X86_KERNEL_IBT
/*
 * Returns true if a retpoline would refuse to branch to @target because it has
 * no ENDBR. A switch must not lead there either.
 */
bool pibe_misses_endbr(const void *target);
#else
static inline bool pibe_misses_endbr(const void *target) { return false; }
#endif

#endif /* __ASSEMBLY__ */

#endif /* _ARCH_X86_PIBE_ENDBR_H */
