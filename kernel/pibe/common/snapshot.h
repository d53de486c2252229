/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _KERNEL_PIBE_COMMON_SNAPSHOT_H
#define _KERNEL_PIBE_COMMON_SNAPSHOT_H

#include "edges.h"

struct file;
struct inode;

/**
 * struct pibe_snapshot - a file of counts, as it was at open()
 * @header: the lines that start with '#'
 * @incomplete: there was no memory for one of those
 * @lines: the counts, which own their text, so that modules may unload
 * @sorted: the same, highest first
 */
struct pibe_snapshot {
	char *header;
	bool incomplete;
	struct pibe_edges lines;
	struct pibe_edge **sorted;
};

__printf(2, 3)
void pibe_snapshot_header(struct pibe_snapshot *snapshot, const char *format, ...);
void pibe_snapshot_profile_headers(struct pibe_snapshot *snapshot, const char *source, u64 dropped);

/* The open() and release() of a seq_file. @take is called once to fill it in. */
int pibe_snapshot_open(struct inode *inode, struct file *file,
		       void (*take)(struct pibe_snapshot *snapshot));
int pibe_snapshot_release(struct inode *inode, struct file *file);

#endif /* _KERNEL_PIBE_COMMON_SNAPSHOT_H */
