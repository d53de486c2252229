// SPDX-License-Identifier: GPL-2.0
/* The counters' files in debugfs: edges and enable. */

#include <linux/debugfs.h>
#include <linux/init.h>
#include <linux/seq_file.h>

#include "../common/access.h"
#include "../common/snapshot.h"
#include "profile.h"

static void take_edges(struct pibe_snapshot *snapshot)
{
	u64 dropped = pibe_profile_read(&snapshot->lines);

	pibe_snapshot_profile_headers(snapshot, "counters", dropped);
}

static int edges_open(struct inode *inode, struct file *file)
{
	return pibe_snapshot_open(inode, file, take_edges);
}

static const struct file_operations edges_fops = {
	.open		= edges_open,
	.read		= seq_read,
	.llseek		= seq_lseek,
	.release	= pibe_snapshot_release,
};

static ssize_t enable_read(struct file *file, char __user *to, size_t len, loff_t *pos)
{
	return simple_read_from_buffer(to, len, pos, pibe_profile_enabled() ? "1\n" : "0\n", 2);
}

static ssize_t enable_write(struct file *file, const char __user *from, size_t len, loff_t *pos)
{
	int bit = pibe_parse_bit(from, len);

	if (bit < 0)
		return bit;
	if (bit)
		return pibe_profile_enable() ?: len;

	pibe_profile_disable();
	return len;
}

static const struct file_operations enable_fops = {
	.open	= pibe_control_open,
	.read	= enable_read,
	.write	= enable_write,
	.llseek	= default_llseek,
};

void __init pibe_create_profile_files(struct dentry *dir)
{
	debugfs_create_file("edges", 0400, dir, NULL, &edges_fops);
	debugfs_create_file("enable", 0600, dir, NULL, &enable_fops);
}
