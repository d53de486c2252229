/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_PIBE_JUMPSWITCH_LEARNER_H
#define _KERNEL_PIBE_JUMPSWITCH_LEARNER_H

#include <linux/types.h>

struct dentry;
struct seq_buf;

/* These take pibe_jumpswitch_lock. The first two fail if nothing is learned on this boot. */
int pibe_learner_relearn(void);
int pibe_learner_freeze(bool frozen);
bool pibe_learner_is_frozen(void);
void pibe_learner_describe(struct seq_buf *out);

void pibe_create_jumpswitch_files(struct dentry *dir);

#endif /* _KERNEL_PIBE_JUMPSWITCH_LEARNER_H */
