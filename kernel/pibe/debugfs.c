// SPDX-License-Identifier: GPL-2.0
/*
 * Create /sys/kernel/debug/pibe/, and the files "status" and "reset", which
 * span several parts of PIBE. Each part creates its other files itself.
 */

#include <linux/debugfs.h>
#include <linux/init.h>
#include <linux/seq_buf.h>
#include <linux/seq_file.h>

#include "common/access.h"
#include "counters/profile.h"
#include "jumpswitch/learner.h"
#include "sampler/sampler.h"
#include "status.h"
#include "tracing/gates.h"
#include "tracing/inlined.h"

static int pibe_status_show(struct seq_file *m, void *unused)
{
	struct seq_buf out;
	char *text;
	size_t room = seq_get_buf(m, &text);

	seq_buf_init(&out, text, room);
	pibe_describe(&out);
	/* On overflow seq_read() comes back with a larger buffer. */
	seq_commit(m, seq_buf_has_overflowed(&out) ? -1 : seq_buf_used(&out));
	return 0;
}

static int status_open(struct inode *inode, struct file *file)
{
	return pibe_may_open() ?: single_open(file, pibe_status_show, NULL);
}

static const struct file_operations status_fops = {
	.open		= status_open,
	.read		= seq_read,
	.llseek		= seq_lseek,
	.release	= single_release,
};

static ssize_t reset_write(struct file *file, const char __user *from, size_t len, loff_t *pos)
{
	int bit = pibe_parse_bit(from, len);

	if (bit != 1)
		return bit ?: -EINVAL;

	if (IS_ENABLED(CONFIG_PIBE_PROFILE_COUNTERS))
		pibe_profile_reset();
	if (IS_ENABLED(CONFIG_PIBE_PROFILE_SAMPLER))
		return pibe_sampler_reset() ?: len;
	return len;
}

static const struct file_operations reset_fops = {
	.open	= pibe_control_open,
	.write	= reset_write,
	.llseek	= noop_llseek,
};

static int __init pibe_debugfs_init(void)
{
	struct dentry *dir = debugfs_create_dir("pibe", NULL);

	debugfs_create_file("status", 0400, dir, NULL, &status_fops);
	if (IS_ENABLED(CONFIG_PIBE_OPTIMIZE))
		pibe_create_inlined_file(dir);
	if (IS_ENABLED(CONFIG_PIBE_GATES))
		pibe_create_attached_file(dir);
	if (IS_ENABLED(CONFIG_PIBE_PROFILE))
		debugfs_create_file("reset", 0200, dir, NULL, &reset_fops);
	if (IS_ENABLED(CONFIG_PIBE_PROFILE_COUNTERS))
		pibe_create_profile_files(dir);
	if (IS_ENABLED(CONFIG_PIBE_PROFILE_SAMPLER))
		pibe_create_sampler_files(dir);
	if (IS_ENABLED(CONFIG_PIBE_JUMPSWITCH))
		pibe_create_jumpswitch_files(dir);
	return 0;
}
late_initcall(pibe_debugfs_init);
