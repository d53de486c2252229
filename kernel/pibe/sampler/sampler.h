/* SPDX-License-Identifier: GPL-2.0 */
/* The interface of the sampler (CONFIG_PIBE_PROFILE_SAMPLER). Its functions may sleep. */
#ifndef _KERNEL_PIBE_SAMPLER_SAMPLER_H
#define _KERNEL_PIBE_SAMPLER_SAMPLER_H

#include <linux/types.h>

struct dentry;
struct module;
struct pibe_snapshot;
struct seq_buf;

/*
 * The number of slots that the tables will get when they are next allocated.
 * Use READ_ONCE() and WRITE_ONCE().
 */
extern unsigned int pibe_sampler_slots;

int pibe_sampler_start(void);
void pibe_sampler_stop(void);
bool pibe_sampler_running(void);
int pibe_sampler_reset(void);
void pibe_sampler_read(struct pibe_snapshot *snapshot);
void pibe_sampler_describe(struct seq_buf *out);

int pibe_sampler_load_module(const struct module *mod, const char *name, const u8 *build_id);
void pibe_sampler_unload_module(const struct module *mod);
void pibe_sampler_keep(const void *text, size_t size);

void pibe_create_sampler_files(struct dentry *dir);

#endif /* _KERNEL_PIBE_SAMPLER_SAMPLER_H */
