/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_PIBE_TRACING_INLINED_H
#define _KERNEL_PIBE_TRACING_INLINED_H

#include <linux/types.h>

struct dentry;
struct module;

/*
 * Has PIBE inlined or split @function? @mod is its module, which the caller
 * keeps from being unloaded, or NULL for vmlinux.
 */
bool pibe_is_inlined(struct module *mod, const char *function);

void pibe_create_inlined_file(struct dentry *dir);

#endif /* _KERNEL_PIBE_TRACING_INLINED_H */
