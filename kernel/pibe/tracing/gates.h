/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_PIBE_TRACING_GATES_H
#define _KERNEL_PIBE_TRACING_GATES_H

struct dentry;

void pibe_create_attached_file(struct dentry *dir);

#endif /* _KERNEL_PIBE_TRACING_GATES_H */
