// SPDX-License-Identifier: GPL-2.0
/*
 * debugfs files that show a header and then counts. The content is copied at
 * open(), so it does not change under a reader while the counting goes on.
 */

#include <linux/printk.h>
#include <linux/seq_file.h>
#include <linux/slab.h>
#include <linux/sprintf.h>
#include <linux/utsname.h>

#include "access.h"
#include "snapshot.h"

/* Add one line to the header. */
void pibe_snapshot_header(struct pibe_snapshot *snapshot, const char *format, ...)
{
	va_list args;
	struct va_format line = { .fmt = format, .va = &args };
	char *header;

	va_start(args, format);
	header = kasprintf(GFP_KERNEL, "%s# %pV\n", snapshot->header ?: "", &line);
	va_end(args);

	kfree(snapshot->header);
	snapshot->header = header;
	snapshot->incomplete |= !header;
}

/* Add the header of a profile. Call this after the last edge has been added. */
void pibe_snapshot_profile_headers(struct pibe_snapshot *snapshot, const char *source, u64 dropped)
{
	pibe_snapshot_header(snapshot, "pibe-profile 1");
	pibe_snapshot_header(snapshot, "kernel %s", init_utsname()->release);
	pibe_snapshot_header(snapshot, "source %s", source);
	pibe_snapshot_header(snapshot, "dropped %llu", dropped);
	pibe_snapshot_header(snapshot, "edges %zu", snapshot->lines.nr);
}

static void *snapshot_start(struct seq_file *m, loff_t *pos)
{
	struct pibe_snapshot *snapshot = m->private;

	if (!*pos)
		return SEQ_START_TOKEN;
	return *pos <= snapshot->lines.nr ? snapshot->sorted[*pos - 1] : NULL;
}

static void *snapshot_next(struct seq_file *m, void *item, loff_t *pos)
{
	++*pos;
	return snapshot_start(m, pos);
}

static void snapshot_stop(struct seq_file *m, void *item)
{
}

static int snapshot_show(struct seq_file *m, void *item)
{
	const struct pibe_snapshot *snapshot = m->private;
	const struct pibe_edge *line = item;

	if (item == SEQ_START_TOKEN)
		seq_puts(m, snapshot->header);
	else
		seq_printf(m, "%llu\t%s\n", line->count, line->text);
	return 0;
}

static const struct seq_operations snapshot_seq_ops = {
	.start	= snapshot_start,
	.next	= snapshot_next,
	.stop	= snapshot_stop,
	.show	= snapshot_show,
};

int pibe_snapshot_release(struct inode *inode, struct file *file)
{
	struct seq_file *m = file->private_data;
	struct pibe_snapshot *snapshot = m->private;

	kfree(snapshot->header);
	kvfree(snapshot->sorted);
	pibe_edges_clear(&snapshot->lines);
	return seq_release_private(inode, file);
}

int pibe_snapshot_open(struct inode *inode, struct file *file,
		       void (*take)(struct pibe_snapshot *snapshot))
{
	struct pibe_snapshot *snapshot;
	int err = pibe_may_open();

	if (err)
		return err;

	snapshot = __seq_open_private(file, &snapshot_seq_ops, sizeof(*snapshot));
	if (!snapshot)
		return -ENOMEM;

	take(snapshot);
	snapshot->sorted = pibe_edges_sort(&snapshot->lines);
	if (snapshot->incomplete || snapshot->lines.lost || !snapshot->sorted) {
		pibe_snapshot_release(inode, file);
		return -ENOMEM;
	}
	return 0;
}
