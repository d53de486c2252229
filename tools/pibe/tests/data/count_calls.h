/* SPDX-License-Identifier: GPL-2.0 */
#ifndef PIBE_TESTS_COUNT_CALLS_H
#define PIBE_TESTS_COUNT_CALLS_H

#include "../../pibe/lab/workloads/driver/driver.h"

/* Where with_probe leaves its counter, a BPF array of one number. */
#define COUNTER_FD 40

/* The steps of the workload. All run in one process, and ignore iterations. */
extern const struct test steps[];

#endif
