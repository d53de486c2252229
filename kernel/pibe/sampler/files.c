// SPDX-License-Identifier: GPL-2.0
/* The sampler's files in debugfs: samples, sample, period and sample_slots. */

#include <linux/debugfs.h>
#include <linux/init.h>
#include <linux/kstrtox.h>
#include <linux/seq_file.h>
#include <linux/utsname.h>

#include "../common/access.h"
#include "../common/slots.h"
#include "../common/snapshot.h"
#include "events.h"
#include "sampler.h"

#define NUMBER_LEN	sizeof("4294967295\n")

static void take_samples(struct pibe_snapshot *snapshot)
{
	pibe_snapshot_header(snapshot, "pibe-samples 1");
	pibe_snapshot_header(snapshot, "kernel %s", init_utsname()->release);
	pibe_sampler_read(snapshot);
}

static int samples_open(struct inode *inode, struct file *file)
{
	return pibe_snapshot_open(inode, file, take_samples);
}

static const struct file_operations samples_fops = {
	.open		= samples_open,
	.read		= seq_read,
	.llseek		= seq_lseek,
	.release	= pibe_snapshot_release,
};

static ssize_t sample_read(struct file *file, char __user *to, size_t len, loff_t *pos)
{
	return simple_read_from_buffer(to, len, pos, pibe_sampler_running() ? "1\n" : "0\n", 2);
}

static ssize_t sample_write(struct file *file, const char __user *from, size_t len, loff_t *pos)
{
	int bit = pibe_parse_bit(from, len);

	if (bit < 0)
		return bit;
	if (bit)
		return pibe_sampler_start() ?: len;

	pibe_sampler_stop();
	return len;
}

static const struct file_operations sample_fops = {
	.open	= pibe_control_open,
	.read	= sample_read,
	.write	= sample_write,
	.llseek	= default_llseek,
};

struct setting {
	unsigned int *value;
	unsigned int min;
	unsigned int max;
};

static struct setting period = { &pibe_events_period, PIBE_MIN_PERIOD, PIBE_MAX_PERIOD };
static struct setting slots = { &pibe_sampler_slots, PIBE_MAX_PROBES, PIBE_MAX_SLOTS };

static ssize_t setting_read(struct file *file, char __user *to, size_t len, loff_t *pos)
{
	const struct setting *setting = file_inode(file)->i_private;
	char text[NUMBER_LEN];
	int size = scnprintf(text, sizeof(text), "%u\n", READ_ONCE(*setting->value));

	return simple_read_from_buffer(to, len, pos, text, size);
}

static ssize_t setting_write(struct file *file, const char __user *from, size_t len, loff_t *pos)
{
	const struct setting *setting = file_inode(file)->i_private;
	unsigned int value;
	int err;

	/* kstrtouint_from_user() would ignore the end of a long text. */
	if (len >= NUMBER_LEN)
		return -EINVAL;

	err = kstrtouint_from_user(from, len, 10, &value);
	if (err == -EFAULT)
		return err;
	if (err || value < setting->min || value > setting->max)
		return -EINVAL;

	WRITE_ONCE(*setting->value, value);
	return len;
}

static const struct file_operations setting_fops = {
	.open	= pibe_control_open,
	.read	= setting_read,
	.write	= setting_write,
	.llseek	= default_llseek,
};

void __init pibe_create_sampler_files(struct dentry *dir)
{
	debugfs_create_file("samples", 0400, dir, NULL, &samples_fops);
	debugfs_create_file("sample", 0600, dir, NULL, &sample_fops);
	debugfs_create_file("period", 0600, dir, &period, &setting_fops);
	debugfs_create_file("sample_slots", 0600, dir, &slots, &setting_fops);
}
