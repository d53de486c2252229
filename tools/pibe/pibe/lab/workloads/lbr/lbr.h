/* SPDX-License-Identifier: GPL-2.0 */
#ifndef PIBE_BENCH_LBR_H
#define PIBE_BENCH_LBR_H

/*
 * These markers start and stop the recording of branches. They differ from
 * those in ../marker.h, because the driver executes those around each of its
 * tests.
 */
#define MARKER_SAMPLE 0x50494233
#define MARKER_PAUSE 0x50494232

#endif
