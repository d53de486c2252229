/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_PIBE_COMMON_ACCESS_H
#define _KERNEL_PIBE_COMMON_ACCESS_H

#include <linux/types.h>

struct file;
struct inode;

/* Every open() in the directory starts here. Returns 0 or -EPERM. */
int pibe_may_open(void);

/* The open() of a file that needs nothing more. */
int pibe_control_open(struct inode *inode, struct file *file);
int pibe_parse_bit(const char __user *from, size_t len);

#endif /* _KERNEL_PIBE_COMMON_ACCESS_H */
