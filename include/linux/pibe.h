/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _LINUX_PIBE_H
#define _LINUX_PIBE_H

struct seq_buf;

/* Append a "key: value" line for each defence, as the running text has it. */
void pibe_describe_defences(struct seq_buf *out);

#endif /* _LINUX_PIBE_H */
