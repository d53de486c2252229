/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The driver tells the counter what to count with "nopl MARKER(%rax)", which
 * costs no system call and which no compiler emits.
 */
#ifndef PIBE_BENCH_MARKER_H
#define PIBE_BENCH_MARKER_H

#define MARKER_START 0x50494231
#define MARKER_STOP 0x50494230

#define MARK(marker) \
	__asm__ volatile("nopl %c0(%%rax)" ::"i"(marker) : "memory")

#endif
