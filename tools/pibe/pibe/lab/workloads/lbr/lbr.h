/* SPDX-License-Identifier: GPL-2.0 */
#ifndef PIBE_BENCH_LBR_H
#define PIBE_BENCH_LBR_H

/* Markers like those of ../marker.h, which enclose single tests. */
#define MARKER_SAMPLE 0x50494233
#define MARKER_PAUSE 0x50494232

#endif
