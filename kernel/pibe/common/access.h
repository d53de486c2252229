/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_PIBE_COMMON_ACCESS_H
#define _KERNEL_PIBE_COMMON_ACCESS_H

#include <linux/types.h>

struct file;
struct inode;

/* Every open() of one of PIBE's debugfs files calls this first. Returns 0 or -EPERM. */
int pibe_may_open(void);

/* An open() method for files that need only that check. */
int pibe_control_open(struct inode *inode, struct file *file);
/* Parse a write of "0" or "1" to a control file. Returns that number, or an error. */
int pibe_parse_bit(const char __user *from, size_t len);

#endif /* _KERNEL_PIBE_COMMON_ACCESS_H */
