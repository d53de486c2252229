/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_PIBE_COMMON_KIND_H
#define _KERNEL_PIBE_COMMON_KIND_H

/* The kinds of call that a profile tells apart. */
enum pibe_kind {
	PIBE_DIRECT,	/* a call to a named function */
	PIBE_BUILTIN,	/* a copy or fill that the compiler may turn into a call */
	PIBE_ASM,	/* inline assembly that holds a call */
	PIBE_INDIRECT,	/* a call through a pointer */
	PIBE_STATIC,	/* a static_call() */
};

#endif /* _KERNEL_PIBE_COMMON_KIND_H */
