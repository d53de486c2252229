// SPDX-License-Identifier: GPL-2.0
/*
 * Stand in for branch records, which no emulator has. While this module is
 * loaded the sampler starts on any CPU, and counts the windows that are written
 * to /sys/kernel/debug/pibe_replay. A window is a u64 number of records, then
 * each record's source and target as u64s, newest first. A write may end anywhere.
 */

#include <linux/debugfs.h>
#include <linux/module.h>
#include <linux/mutex.h>
#include <linux/perf_event.h>
#include <linux/pibe.h>
#include <linux/pibe_sampler.h>
#include <linux/slab.h>
#include <linux/uaccess.h>
#include <asm/apic.h>
#include <asm/nmi.h>

#define MAX_RECORDS	64

static unsigned int period = 200000;
module_param(period, uint, 0600);
MODULE_PARM_DESC(period, "The period that each window reports");

static bool timer;
module_param(timer, bool, 0400);
MODULE_PARM_DESC(timer, "Call the overflow handler, with no records, at a period in nanoseconds");

static bool nmi;
module_param(nmi, bool, 0600);
MODULE_PARM_DESC(nmi, "Count each window in an NMI");

static bool inits;
module_param(inits, bool, 0600);
MODULE_PARM_DESC(inits, "Replay a call to the init function of each module that loads");

static void stop_sampler_here(void *unused)
{
	pibe_emergency_stop_sampler();
}

static int crash(const char *value, const struct kernel_param *param)
{
	on_each_cpu(stop_sampler_here, NULL, true);
	return 0;
}

module_param_call(crash, crash, NULL, NULL, 0200);
MODULE_PARM_DESC(crash, "Do to the sampler what a crash does on its way into kdump");

/* A window as it is written; @size bytes of it so far. */
struct stream {
	size_t size;
	struct {
		u64 nr;
		struct pibe_span records[MAX_RECORDS];
	} window;
};

/* Protects every stream, and what follows. */
static DEFINE_MUTEX(replay_lock);

static struct perf_branch_stack *stack;
/* The CPU whose next NMI is to count the stack, or -1. */
static int nmi_cpu = -1;

static struct dentry *replay_file;

static int count_in_nmi(unsigned int type, struct pt_regs *regs)
{
	if (READ_ONCE(nmi_cpu) != smp_processor_id())
		return NMI_DONE;

	pibe_sampler_count(stack, period, false);
	WRITE_ONCE(nmi_cpu, -1);
	return NMI_HANDLED;
}

static void replay(const struct pibe_span *records, u64 nr)
{
	stack->nr = nr;
	for (u64 i = 0; i < nr; i++) {
		stack->entries[i].from = records[i].from;
		stack->entries[i].to = records[i].to;
	}

	if (!nmi) {
		pibe_sampler_count(stack, period, false);
		return;
	}

	WRITE_ONCE(nmi_cpu, get_cpu());
	__apic_send_IPI_mask(cpumask_of(smp_processor_id()), NMI_VECTOR);
	while (READ_ONCE(nmi_cpu) >= 0)
		cpu_relax();
	put_cpu();
}

static size_t bytes_missing(const struct stream *stream)
{
	size_t size = sizeof(stream->window.nr);

	if (stream->size >= size)
		size += stream->window.nr * sizeof(struct pibe_span);
	return size - stream->size;
}

static ssize_t replay_write(struct file *file, const char __user *from, size_t len, loff_t *pos)
{
	struct stream *stream = file->private_data;

	guard(mutex)(&replay_lock);

	for (size_t done = 0, size; done < len; done += size) {
		size = min(len - done, bytes_missing(stream));
		if (copy_from_user((void *)&stream->window + stream->size, from + done, size))
			return -EFAULT;
		stream->size += size;

		if (stream->size == sizeof(stream->window.nr) && stream->window.nr > MAX_RECORDS) {
			stream->size = 0;
			return -EINVAL;
		}
		if (!bytes_missing(stream)) {
			replay(stream->window.records, stream->window.nr);
			stream->size = 0;
			cond_resched();
		}
	}
	return len;
}

static int replay_open(struct inode *inode, struct file *file)
{
	file->private_data = kzalloc(sizeof(struct stream), GFP_KERNEL);
	return file->private_data ? 0 : -ENOMEM;
}

static int replay_release(struct inode *inode, struct file *file)
{
	kfree(file->private_data);
	return 0;
}

static const struct file_operations replay_fops = {
	.owner		= THIS_MODULE,
	.open		= replay_open,
	.write		= replay_write,
	.release	= replay_release,
};

/* Init text is gone before user space could learn its address. */
static int replay_init_call(struct notifier_block *block, unsigned long state, void *data)
{
	const struct module *mod = data;

	guard(mutex)(&replay_lock);

	if (inits && state == MODULE_STATE_COMING && mod->init)
		replay(&(struct pibe_span){ (unsigned long)replay_open, (unsigned long)mod->init }, 1);
	return NOTIFY_OK;
}

static struct notifier_block replay_notifier = {
	.notifier_call = replay_init_call,
	/* After the sampler's, which has the same priority. */
	.priority = INT_MIN,
};

static int __init pibe_replay_init(void)
{
	static struct perf_event_attr event = { .type = PERF_TYPE_SOFTWARE };
	int err;

	stack = kzalloc(struct_size(stack, entries, MAX_RECORDS), GFP_KERNEL);
	if (!stack)
		return -ENOMEM;

	err = register_nmi_handler(NMI_LOCAL, count_in_nmi, 0, KBUILD_MODNAME);
	if (err) {
		kfree(stack);
		return err;
	}

	register_module_notifier(&replay_notifier);
	event.config = timer ? PERF_COUNT_SW_CPU_CLOCK : PERF_COUNT_SW_DUMMY;
	pibe_events_substitute(&event);
	replay_file = debugfs_create_file(KBUILD_MODNAME, 0200, NULL, NULL, &replay_fops);
	return 0;
}
module_init(pibe_replay_init);

static void __exit pibe_replay_exit(void)
{
	debugfs_remove(replay_file);
	pibe_events_substitute(NULL);
	unregister_module_notifier(&replay_notifier);
	unregister_nmi_handler(NMI_LOCAL, KBUILD_MODNAME);
	kfree(stack);
}
module_exit(pibe_replay_exit);

MODULE_DESCRIPTION("Windows of branch records from a file, for PIBE's selftests");
MODULE_IMPORT_NS(PIBE_SELFTEST);
MODULE_LICENSE("GPL");
