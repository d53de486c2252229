// SPDX-License-Identifier: GPL-2.0
/*
 * Turn a sampled address into an object (vmlinux or a module), a symbol and an
 * offset. Each object is listed with its build ID, by which the tools find its
 * file.
 */

#include <kunit/visibility.h>
#include <linux/export.h>
#include <linux/list.h>
#include <linux/minmax.h>
#include <linux/slab.h>
#include <linux/string.h>
#include <asm/sections.h>

#include "../common/snapshot.h"
#include "objects.h"

/* From the linker script. */
extern const u8 __start_notes[], __stop_notes[];

/* @mod stays valid until pibe_objects_unload(). */
int pibe_objects_load(struct list_head *objects, const struct module *mod, const char *name,
		      const u8 build_id[BUILD_ID_SIZE_MAX])
{
	struct pibe_object *object;
	unsigned int ordinal = 1;

	list_for_each_entry(object, objects, list) {
		if (strcmp(object->name, name))
			continue;
		if (!memcmp(object->build_id, build_id, BUILD_ID_SIZE_MAX)) {
			object->mod = mod;
			return 0;
		}
		ordinal = max(ordinal, object->ordinal + 1);
	}

	object = kmalloc(sizeof(*object), GFP_KERNEL);
	if (!object)
		return -ENOMEM;
	object->mod = mod;
	object->ordinal = ordinal;
	strscpy(object->name, name);
	memcpy(object->build_id, build_id, BUILD_ID_SIZE_MAX);
	list_add_tail(&object->list, objects);
	return 0;
}
EXPORT_SYMBOL_IF_KUNIT(pibe_objects_load);

void pibe_objects_unload(struct list_head *objects, const struct module *mod)
{
	struct pibe_object *object;

	list_for_each_entry(object, objects, list) {
		if (object->mod == mod)
			object->mod = NULL;
	}
}
EXPORT_SYMBOL_IF_KUNIT(pibe_objects_unload);

/* Forget the unloaded modules, once no sample names them. */
void pibe_objects_prune(struct list_head *objects)
{
	struct pibe_object *object, *next;

	list_for_each_entry_safe(object, next, objects, list) {
		if (!object->mod) {
			list_del(&object->list);
			kfree(object);
		}
	}
}
EXPORT_SYMBOL_IF_KUNIT(pibe_objects_prune);

/* Returns "#2", "#3" and so on to tell equal names apart, and "" for the first. */
static const char *ordinal_suffix(unsigned int ordinal, char buffer[PIBE_ORDINAL_LEN])
{
	snprintf(buffer, PIBE_ORDINAL_LEN, "#%u", ordinal);
	return ordinal > 1 ? buffer : "";
}

static void list_object(const struct pibe_object *object, struct pibe_snapshot *snapshot)
{
	char buffer[PIBE_ORDINAL_LEN];
	const char *suffix = ordinal_suffix(object->ordinal, buffer);

	if (mem_is_zero(object->build_id, BUILD_ID_SIZE_MAX))
		pibe_snapshot_header(snapshot, "object %s%s none", object->name, suffix);
	else
		pibe_snapshot_header(snapshot, "object %s%s %*phN", object->name, suffix,
				     BUILD_ID_SIZE_MAX, object->build_id);
}

/* Add a line to the header for vmlinux and for each module. */
void pibe_objects_list(const struct list_head *objects, struct pibe_snapshot *snapshot)
{
	struct pibe_object vmlinux = { .name = "vmlinux" };
	const struct pibe_object *object;

	build_id_parse_buf(__start_notes, vmlinux.build_id, __stop_notes - __start_notes);
	list_object(&vmlinux, snapshot);
	list_for_each_entry(object, objects, list)
		list_object(object, snapshot);
}

/* A search for the text symbols that have one symbol's name, and lie below it. */
struct namesakes {
	const struct module *mod;
	const char *name;
	unsigned long symbol;
	unsigned int below;
};

static int count_in_vmlinux(void *data, unsigned long addr)
{
	struct namesakes *search = data;

	search->below += addr < search->symbol && __is_kernel_text(addr);
	return 0;
}

static int count_in_module(void *data, const char *name, unsigned long addr)
{
	struct namesakes *search = data;

	/* Number init text and core text apart, as their order in memory varies. */
	if (addr < search->symbol && !strcmp(name, search->name) && is_module_text_address(addr) &&
	    within_module_init(addr, search->mod) == within_module_init(search->symbol, search->mod))
		search->below++;
	return 0;
}

static const struct pibe_object *module_at(const struct list_head *objects, unsigned long addr)
{
	const struct pibe_object *object;

	list_for_each_entry(object, objects, list) {
		if (object->mod && within_module(addr, object->mod))
			return object;
	}
	return NULL;
}

void pibe_locate(const struct list_head *objects, unsigned long addr,
		 struct pibe_location *location)
{
	char name[KSYM_NAME_LEN], object_suffix[PIBE_ORDINAL_LEN], symbol_suffix[PIBE_ORDINAL_LEN];
	const struct pibe_object *module = NULL;
	struct namesakes search = { .name = name };
	bool in_vmlinux = __is_kernel_text(addr);
	unsigned long offset, size;

	if (!in_vmlinux)
		module = module_at(objects, addr);

	/* Leave out generated code. kallsyms names it, but no file holds it. */
	if ((!in_vmlinux && !module) || !kallsyms_lookup(addr, &size, &offset, NULL, name)) {
		location->symbol = 0;
		strscpy(location->text, "[unknown]");
		return;
	}

	search.symbol = addr - offset;
	if (module) {
		search.mod = module->mod;
		module_kallsyms_on_each_symbol(module->name, count_in_module, &search);
	} else {
		kallsyms_on_each_match_symbol(count_in_vmlinux, name, &search);
	}

	location->symbol = search.symbol;
	snprintf(location->text, sizeof(location->text), "%s%s:%s%s+0x%lx/0x%lx",
		 module ? module->name : "vmlinux",
		 ordinal_suffix(module ? module->ordinal : 1, object_suffix),
		 name, ordinal_suffix(search.below + 1, symbol_suffix), offset, size);
}
