/* SPDX-License-Identifier: GPL-2.0 */
#ifndef PIBE_BENCH_DECODE_H
#define PIBE_BENCH_DECODE_H

#include <stddef.h>
#include <stdint.h>

enum kind {
	KIND_OTHER,
	KIND_RETURN,
	KIND_INDIRECT, /* call or jump */
	KIND_LFENCE,
	KIND_IRET,
	KIND_REPEATED, /* a string instruction with a rep prefix */
	KIND_START,
	KIND_STOP,
};

/* Classify one whole x86-64 instruction. */
enum kind decode(const uint8_t *bytes, size_t size);

#endif
