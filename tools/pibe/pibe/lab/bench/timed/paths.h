/* SPDX-License-Identifier: GPL-2.0 */
/* Outside a guest, the driver's tests must keep to the working directory. */
#ifndef PIBE_BENCH_PATHS_H
#define PIBE_BENCH_PATHS_H

#include "../../workloads/driver/driver.h"

#undef FILE_PATH
#undef HELLO_PATH
#define FILE_PATH "file"
#define HELLO_PATH "./hello"

#endif
