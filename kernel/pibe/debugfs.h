/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_PIBE_DEBUGFS_H
#define _KERNEL_PIBE_DEBUGFS_H

struct dentry;

/* Every open() in the directory starts here. Returns 0 or -EPERM. */
int pibe_may_open(void);

/* Create edges, enable and reset. Only under CONFIG_PIBE_PROFILE. */
void pibe_create_profile_files(struct dentry *dir);

#endif /* _KERNEL_PIBE_DEBUGFS_H */
