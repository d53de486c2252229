/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A program in a guest tells the QEMU plugin where to start and stop counting
 * by executing "nopl MARKER(%rax)". That costs no system call, and no compiler
 * emits it.
 */
#ifndef PIBE_BENCH_MARKER_H
#define PIBE_BENCH_MARKER_H

#define MARKER_START 0x50494231
#define MARKER_STOP 0x50494230

#define MARK(marker) \
	__asm__ volatile("nopl %c0(%%rax)" ::"i"(marker) : "memory")

#endif
