// SPDX-License-Identifier: GPL-2.0
/* The files in /sys/kernel/debug/pibe/jumpswitch/. They show names, never addresses. */

#include <linux/debugfs.h>
#include <linux/init.h>
#include <linux/kallsyms.h>
#include <linux/seq_file.h>
#include <linux/string.h>

#include "../common/access.h"
#include "../common/snapshot.h"
#include "arms.h"
#include "learner.h"

/* Under pibe_jumpswitch_lock. */
static char caller_name[KSYM_NAME_LEN], callee_name[KSYM_NAME_LEN];

static char *function_name(unsigned long address, char *name)
{
	if (lookup_symbol_name(pibe_function_start(address), name))
		strscpy(name, "[unknown]", KSYM_NAME_LEN);
	return name;
}

static void show_place(struct seq_file *m, unsigned long address, unsigned long inside)
{
	unsigned long start = pibe_function_start(inside);

	if (start)
		seq_printf(m, "%s+%#lx", function_name(inside, callee_name), address - start);
	else
		seq_puts(m, "[bpf]");
}

static const char *state_of(const struct pibe_branch *branch, const struct pibe_learned *learned)
{
	if (branch->pinned)
		return "pinned";
	if (!learned || !learned->nr_arms)
		return "thunk";
	return learned->nr_arms == 1 ? "inline" : "outline";
}

static int sites_show(struct seq_file *m, void *position)
{
	static const char *const types[] = {
		[PIBE_BRANCH_RETURN] = "return",
		[PIBE_BRANCH_CALL] = "call",
		[PIBE_BRANCH_JUMP] = "jump",
	};
	const struct pibe_branch *branch = position;
	const struct pibe_learned *learned = pibe_learned_from(branch->end);

	if (learned && learned->branch != branch)
		learned = NULL;

	show_place(m, branch->home, branch->home);
	seq_printf(m, "\t%s\t%s", types[branch->type], state_of(branch, learned));
	for (unsigned int i = 0; learned && i < learned->nr_arms; i++) {
		const struct pibe_target *target = &learned->arms[i].target;

		seq_putc(m, '\t');
		/* A call may be the last instruction of its function. */
		show_place(m, target->address, target->address - (branch->type == PIBE_BRANCH_RETURN));
		seq_printf(m, ":%u", target->weight);
	}
	seq_putc(m, '\n');
	return 0;
}

/* The position is an address, so that modules may come and go between reads. */
static void *find_site(loff_t *position)
{
	struct pibe_branch *branch = pibe_branch_from(*position ? (s32)*position : 0);

	if (branch)
		*position = (u32)branch->end;
	return branch;
}

static void *sites_start(struct seq_file *m, loff_t *position)
{
	mutex_lock(&pibe_jumpswitch_lock);
	return find_site(position);
}

static void *sites_next(struct seq_file *m, void *branch, loff_t *position)
{
	++*position;
	cond_resched();
	return find_site(position);
}

static void sites_stop(struct seq_file *m, void *branch)
{
	mutex_unlock(&pibe_jumpswitch_lock);
}

static const struct seq_operations sites_ops = {
	.start	= sites_start,
	.next	= sites_next,
	.stop	= sites_stop,
	.show	= sites_show,
};

static int sites_open(struct inode *inode, struct file *file)
{
	return pibe_may_open() ?: seq_open(file, &sites_ops);
}

static const struct file_operations sites_fops = {
	.open		= sites_open,
	.read		= seq_read,
	.llseek		= seq_lseek,
	.release	= seq_release,
};

/* The function's name without the compiler's suffix, as in foo.isra.0 or foo.slow. */
static char *source_name(unsigned long address, char *name)
{
	*strchrnul(function_name(address, name), '.') = '\0';
	return name;
}

static void add_edge(struct pibe_edges *edges, const struct pibe_branch *branch,
		     const struct pibe_target *target)
{
	unsigned long caller = branch->home, callee = target->address;
	enum pibe_kind kind = PIBE_INDIRECT;

	/*
	 * A return's arm stands for the direct call before its target. An
	 * indirect call is skipped here, since it has arms of its own.
	 */
	if (branch->type == PIBE_BRANCH_RETURN) {
		caller = target->address - 1L;
		callee = pibe_callee_before(target->address);
		kind = PIBE_DIRECT;
	}
	if (pibe_function_start(callee))
		pibe_edges_add(edges, target->weight, source_name(caller, caller_name),
			       source_name(callee, callee_name), "0", kind);
}

static void take_profile(struct pibe_snapshot *snapshot)
{
	struct pibe_learned *learned;

	scoped_guard(mutex, &pibe_jumpswitch_lock) {
		pibe_for_each_learned(learned) {
			for (unsigned int i = 0; i < learned->nr_arms; i++)
				add_edge(&snapshot->lines, learned->branch, &learned->arms[i].target);
			cond_resched();
		}
	}
	pibe_snapshot_profile_headers(snapshot, "jumpswitch", 0);
}

static int profile_open(struct inode *inode, struct file *file)
{
	return pibe_snapshot_open(inode, file, take_profile);
}

static const struct file_operations profile_fops = {
	.open		= profile_open,
	.read		= seq_read,
	.llseek		= seq_lseek,
	.release	= pibe_snapshot_release,
};

static ssize_t relearn_write(struct file *file, const char __user *from, size_t len, loff_t *pos)
{
	int bit = pibe_parse_bit(from, len);

	if (bit != 1)
		return bit ?: -EINVAL;
	return pibe_learner_relearn() ?: len;
}

static const struct file_operations relearn_fops = {
	.open	= pibe_control_open,
	.write	= relearn_write,
	.llseek	= noop_llseek,
};

static ssize_t freeze_read(struct file *file, char __user *to, size_t len, loff_t *pos)
{
	return simple_read_from_buffer(to, len, pos, pibe_learner_is_frozen() ? "1\n" : "0\n", 2);
}

static ssize_t freeze_write(struct file *file, const char __user *from, size_t len, loff_t *pos)
{
	int bit = pibe_parse_bit(from, len);

	return bit < 0 ? bit : pibe_learner_freeze(bit) ?: len;
}

static const struct file_operations freeze_fops = {
	.open	= pibe_control_open,
	.read	= freeze_read,
	.write	= freeze_write,
	.llseek	= default_llseek,
};

void __init pibe_create_jumpswitch_files(struct dentry *dir)
{
	dir = debugfs_create_dir("jumpswitch", dir);
	debugfs_create_file("sites", 0400, dir, NULL, &sites_fops);
	debugfs_create_file("profile", 0400, dir, NULL, &profile_fops);
	debugfs_create_file("relearn", 0200, dir, NULL, &relearn_fops);
	debugfs_create_file("freeze", 0600, dir, NULL, &freeze_fops);
}
