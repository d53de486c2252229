/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The interface of the call counters (CONFIG_PIBE_PROFILE_COUNTERS). The
 * functions that read or change the profile take profile_lock, and may sleep.
 */
#ifndef _KERNEL_PIBE_COUNTERS_PROFILE_H
#define _KERNEL_PIBE_COUNTERS_PROFILE_H

#include <linux/types.h>

struct dentry;
struct module;
struct pibe_edges;
struct pibe_unit;
struct seq_buf;

int pibe_profile_enable(void);
void pibe_profile_disable(void);
bool pibe_profile_enabled(void);
void pibe_profile_reset(void);
u64 pibe_profile_read(struct pibe_edges *edges);
void pibe_profile_describe(struct seq_buf *out);

int pibe_profile_add_module(const struct module *mod, const struct pibe_unit *unit);
void pibe_profile_remove_init(const struct module *mod);
void pibe_profile_remove_module(const struct module *mod);

void pibe_create_profile_files(struct dentry *dir);

#endif /* _KERNEL_PIBE_COUNTERS_PROFILE_H */
