/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Interfaces that changed within the stable series. The Makefile looks for each
 * in the tree, since a vendor may take a change without its version number.
 */
#ifndef _KERNEL_PIBE_COMMON_COMPAT_H
#define _KERNEL_PIBE_COMMON_COMPAT_H

#include <linux/syscore_ops.h>

#ifdef PIBE_HAVE_SYSCORE_DATA
#define PIBE_SYSCORE_PARAMETERS void *unused
#define pibe_register_syscore(operations)			\
do {								\
	static struct syscore syscore = { .ops = &(operations) };	\
								\
	register_syscore(&syscore);				\
} while (0)
#else
#define PIBE_SYSCORE_PARAMETERS void
#define pibe_register_syscore(operations) register_syscore_ops(&(operations))
#endif

/* Call one of perf's checks of permission. They used to take the event's attributes first. */
#ifdef PIBE_HAVE_PERF_CHECK_ATTR
#define pibe_perf_check(check, attr, ...) check(attr, ##__VA_ARGS__)
#else
#define pibe_perf_check(check, attr, ...) ((void)(attr), check(__VA_ARGS__))
#endif

#endif /* _KERNEL_PIBE_COMMON_COMPAT_H */
