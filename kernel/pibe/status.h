/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_PIBE_STATUS_H
#define _KERNEL_PIBE_STATUS_H

struct seq_buf;

/* Append the "key: value" lines of the boot log and of the status file. */
void pibe_describe(struct seq_buf *out);

#endif /* _KERNEL_PIBE_STATUS_H */
