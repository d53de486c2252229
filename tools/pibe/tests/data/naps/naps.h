/* SPDX-License-Identifier: GPL-2.0 */
#ifndef NAPS_H
#define NAPS_H

#include <linux/compiler.h>

/* The places where a thread can sleep. outer() calls middle(), which calls inner(). */
enum place {
	OUTER_BEFORE,
	MIDDLE_BEFORE,
	INNER_FIRST,
	INNER_SLOW,
	INNER_LAST,
	MIDDLE_AFTER,
	MIDDLE_SLOW,
	OUTER_AFTER,
	PLACES
};

void outer(enum place wanted);
void middle(enum place wanted);
void inner(enum place wanted);

void nap_if(enum place wanted, enum place here);

/* The barrier rules out a tail call, which would take the caller off the stack. */
#define NAP_AT(here) do { nap_if(wanted, here); barrier(); } while (0)

/* This is rare and long enough to be split off. */
#define SLOWLY_NAP_AT(here)				\
	do {						\
		if (unlikely(wanted == here)) {		\
			_Pragma("unroll")		\
			for (int i = 0; i < 16; i++)	\
				NAP_AT(here);		\
		}					\
	} while (0)

#endif
