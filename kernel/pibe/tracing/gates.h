/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_PIBE_TRACING_GATES_H
#define _KERNEL_PIBE_TRACING_GATES_H

struct dentry;

/* The plugin names this in the entries that it adds to __jump_table. */
extern struct static_key pibe_gate_key;

void pibe_create_attached_file(struct dentry *dir);

#endif /* _KERNEL_PIBE_TRACING_GATES_H */
