// SPDX-License-Identifier: GPL-2.0
/* Tell the sampler when a module's code comes and goes, and which build it is. */

#define pr_fmt(fmt) "pibe: " fmt

#include <linux/buildid.h>
#include <linux/elf.h>
#include <linux/init.h>
#include <linux/limits.h>
#include <linux/module.h>
#include <linux/notifier.h>
#include <linux/string.h>

#include "sampler.h"

#define NT_GNU_BUILD_ID	3

/*
 * The module loader keeps the build ID only under CONFIG_STACKTRACE_BUILD_ID,
 * which changes struct module, and it does not show section headers to
 * notifiers. So search the module's read-only data for the note. Search from
 * the end: the linker puts the note after the module's own data, which may
 * itself contain ELF files with notes.
 */
static void find_build_id(const struct module *mod, u8 build_id[BUILD_ID_SIZE_MAX])
{
	static const struct {
		struct elf_note note;
		char owner[sizeof("GNU")];
	} head = { { sizeof("GNU"), BUILD_ID_SIZE_MAX, NT_GNU_BUILD_ID }, "GNU" };
	const struct module_memory *rodata = &mod->mem[MOD_RODATA];
	long offset = (long)rodata->size - (long)(sizeof(head) + BUILD_ID_SIZE_MAX);

	for (offset = round_down(offset, sizeof(u32)); offset >= 0; offset -= sizeof(u32)) {
		const u32 *word = rodata->base + offset;

		if (*word == head.note.n_namesz && !memcmp(word, &head, sizeof(head))) {
			memcpy(build_id, (const u8 *)word + sizeof(head), BUILD_ID_SIZE_MAX);
			return;
		}
	}
}

static void keep_text(const struct module *mod, enum mod_mem_type type)
{
	pibe_sampler_keep(mod->mem[type].base, mod->mem[type].size);
}

static int pibe_sampler_notify(struct notifier_block *block, unsigned long state, void *data)
{
	u8 build_id[BUILD_ID_SIZE_MAX] = {};
	const struct module *mod = data;

	switch (state) {
	case MODULE_STATE_COMING:
		/* Samples of earlier code at these addresses must not get our names. */
		keep_text(mod, MOD_TEXT);
		keep_text(mod, MOD_INIT_TEXT);
		find_build_id(mod, build_id);
		if (pibe_sampler_load_module(mod, mod->name, build_id))
			pr_warn("out of memory; samples in %s will be [unknown]\n", mod->name);
		break;
	case MODULE_STATE_LIVE:
		keep_text(mod, MOD_INIT_TEXT);
		break;
	case MODULE_STATE_GOING:
		keep_text(mod, MOD_TEXT);
		/* The init text is still there if the init function failed. */
		keep_text(mod, MOD_INIT_TEXT);
		pibe_sampler_unload_module(mod);
		break;
	}
	return NOTIFY_OK;
}

static struct notifier_block pibe_sampler_notifier = {
	.notifier_call = pibe_sampler_notify,
	/* Last, since other notifiers, such as KUnit's, run the module's code. */
	.priority = INT_MIN,
};

static int __init pibe_sampler_module_init(void)
{
	return register_module_notifier(&pibe_sampler_notifier);
}
early_initcall(pibe_sampler_module_init);
