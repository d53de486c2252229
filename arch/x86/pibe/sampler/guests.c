// SPDX-License-Identifier: GPL-2.0
/*
 * Keep the branches of KVM's guests out of the samples. exclude_guest only
 * stops the counter. Arch LBR and AMD's branch records go on recording in a
 * guest, whose kernel uses the same range of addresses as ours. So only the
 * records that are newer than the last VM exit are counted.
 */

#include <linux/init.h>
#include <linux/kallsyms.h>
#include <linux/module.h>
#include <linux/notifier.h>
#include <linux/perf_event.h>
#include <linux/pibe_sampler.h>

/*
 * Where the VM-exit code is. NMIs read this without a lock while modules come
 * and go. That is harmless, as a wrong range only makes a window shorter.
 */
static struct vm_exit {
	const char *symbol;
	unsigned long start;
	unsigned long size;
} vm_exits[] = {
#define PIBE_VM_EXIT(symbol)	{ symbol },
#include "landmarks.h"
};

#define for_each_vm_exit(code) \
	for (struct vm_exit *code = vm_exits; code < vm_exits + ARRAY_SIZE(vm_exits); code++)

static bool is_vm_exit(unsigned long addr)
{
	for_each_vm_exit(code) {
		if (addr - READ_ONCE(code->start) < READ_ONCE(code->size))
			return true;
	}
	return false;
}

u64 pibe_arch_host_records(const struct perf_branch_stack *window)
{
	u64 nr = 0;

	if (perf_guest_state())
		return 0;

	while (nr < window->nr && !is_vm_exit(window->entries[nr].from) &&
	       !is_vm_exit(window->entries[nr].to))
		nr++;
	return nr;
}

static void place(struct vm_exit *code, unsigned long start)
{
	unsigned long size, offset;

	if (start && kallsyms_lookup_size_offset(start, &size, &offset)) {
		WRITE_ONCE(code->start, start);
		WRITE_ONCE(code->size, size);
	}
}

static int pibe_guests_notify(struct notifier_block *block, unsigned long state, void *mod)
{
	for_each_vm_exit(code) {
		if (state == MODULE_STATE_COMING)
			place(code, find_kallsyms_symbol_value(mod, code->symbol));
		else if (state == MODULE_STATE_GOING && within_module(code->start, mod))
			WRITE_ONCE(code->size, 0);
	}
	return NOTIFY_OK;
}

static struct notifier_block pibe_guests_notifier = {
	.notifier_call = pibe_guests_notify,
};

static int __init pibe_guests_init(void)
{
	for_each_vm_exit(code)
		place(code, kallsyms_lookup_name(code->symbol));
	return register_module_notifier(&pibe_guests_notifier);
}
early_initcall(pibe_guests_init);
