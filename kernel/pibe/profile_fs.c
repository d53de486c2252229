// SPDX-License-Identifier: GPL-2.0
/* The profiler's files in debugfs: edges, enable and reset. */

#include <linux/debugfs.h>
#include <linux/init.h>
#include <linux/seq_file.h>
#include <linux/slab.h>
#include <linux/string.h>
#include <linux/uaccess.h>
#include <linux/utsname.h>

#include "debugfs.h"
#include "edges.h"
#include "profile.h"

/* The profile as it was at open(). It owns its text, so modules may unload. */
struct snapshot {
	struct pibe_edges edges;
	struct pibe_edge **sorted;
	u64 dropped;
};

static void *edges_start(struct seq_file *m, loff_t *pos)
{
	struct snapshot *snapshot = m->private;

	if (!*pos)
		return SEQ_START_TOKEN;
	return *pos <= snapshot->edges.nr ? snapshot->sorted[*pos - 1] : NULL;
}

static void *edges_next(struct seq_file *m, void *item, loff_t *pos)
{
	++*pos;
	return edges_start(m, pos);
}

static void edges_stop(struct seq_file *m, void *item)
{
}

static int edges_show(struct seq_file *m, void *item)
{
	const struct snapshot *snapshot = m->private;
	const struct pibe_edge *edge = item;

	if (item != SEQ_START_TOKEN) {
		seq_printf(m, "%llu\t%s\n", edge->count, edge->text);
		return 0;
	}

	seq_puts(m, "# pibe-profile 1\n");
	seq_printf(m, "# kernel %s\n", init_utsname()->release);
	seq_puts(m, "# source counters\n");
	seq_printf(m, "# dropped %llu\n", snapshot->dropped);
	seq_printf(m, "# edges %zu\n", snapshot->edges.nr);
	return 0;
}

static const struct seq_operations edges_seq_ops = {
	.start	= edges_start,
	.next	= edges_next,
	.stop	= edges_stop,
	.show	= edges_show,
};

static int edges_release(struct inode *inode, struct file *file)
{
	struct seq_file *m = file->private_data;
	struct snapshot *snapshot = m->private;

	kvfree(snapshot->sorted);
	pibe_edges_clear(&snapshot->edges);
	return seq_release_private(inode, file);
}

static int edges_open(struct inode *inode, struct file *file)
{
	struct snapshot *snapshot;
	int err = pibe_may_open();

	if (err)
		return err;

	snapshot = __seq_open_private(file, &edges_seq_ops, sizeof(*snapshot));
	if (!snapshot)
		return -ENOMEM;

	snapshot->dropped = pibe_profile_read(&snapshot->edges);
	snapshot->sorted = pibe_edges_sort(&snapshot->edges);
	if (snapshot->edges.lost || !snapshot->sorted) {
		edges_release(inode, file);
		return -ENOMEM;
	}
	return 0;
}

static const struct file_operations edges_fops = {
	.open		= edges_open,
	.read		= seq_read,
	.llseek		= seq_lseek,
	.release	= edges_release,
};

static int control_open(struct inode *inode, struct file *file)
{
	return pibe_may_open();
}

/* Returns 0, 1 or an error. kstrtobool() would take "10" and "1x" as well. */
static int parse_bit(const char __user *from, size_t len)
{
	char text[2] = { 0, '\n' };

	if (len > sizeof(text))
		return -EINVAL;
	if (copy_from_user(text, from, len))
		return -EFAULT;
	if ((text[0] != '0' && text[0] != '1') || text[1] != '\n')
		return -EINVAL;
	return text[0] - '0';
}

static ssize_t enable_read(struct file *file, char __user *to, size_t len, loff_t *pos)
{
	return simple_read_from_buffer(to, len, pos, pibe_profile_enabled() ? "1\n" : "0\n", 2);
}

static ssize_t enable_write(struct file *file, const char __user *from, size_t len, loff_t *pos)
{
	int bit = parse_bit(from, len);

	if (bit < 0)
		return bit;
	if (bit)
		return pibe_profile_enable() ?: len;

	pibe_profile_disable();
	return len;
}

static const struct file_operations enable_fops = {
	.open	= control_open,
	.read	= enable_read,
	.write	= enable_write,
	.llseek	= default_llseek,
};

static ssize_t reset_write(struct file *file, const char __user *from, size_t len, loff_t *pos)
{
	int bit = parse_bit(from, len);

	if (bit != 1)
		return bit ?: -EINVAL;

	pibe_profile_reset();
	return len;
}

static const struct file_operations reset_fops = {
	.open	= control_open,
	.write	= reset_write,
	.llseek	= noop_llseek,
};

void __init pibe_create_profile_files(struct dentry *dir)
{
	debugfs_create_file("edges", 0400, dir, NULL, &edges_fops);
	debugfs_create_file("enable", 0600, dir, NULL, &enable_fops);
	debugfs_create_file("reset", 0200, dir, NULL, &reset_fops);
}
