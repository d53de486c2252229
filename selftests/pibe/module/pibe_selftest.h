/* SPDX-License-Identifier: GPL-2.0 */
/* What the helper module and the tests that drive it agree on. */
#ifndef PIBE_SELFTEST_H
#define PIBE_SELFTEST_H

/* call_wide() has the targets wide_100() to wide_399(). */
#define WIDE_FIRST	100
#define WIDE_TARGETS	300

/* Calls of init_target() on each load, and of exit_target() on each unload. */
#define INIT_CALLS	7
#define EXIT_CALLS	5

#endif /* PIBE_SELFTEST_H */
