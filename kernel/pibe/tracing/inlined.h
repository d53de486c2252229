/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_PIBE_TRACING_INLINED_H
#define _KERNEL_PIBE_TRACING_INLINED_H

#include <linux/types.h>

struct dentry;
struct module;

/* @mod is NULL for vmlinux. The caller keeps it from going away. */
bool pibe_is_inlined(struct module *mod, const char *function);

void pibe_create_inlined_file(struct dentry *dir);

#endif /* _KERNEL_PIBE_TRACING_INLINED_H */
