/* SPDX-License-Identifier: GPL-2.0 */
/* Names for sampled addresses. The owner of a list of objects serialises all access. */
#ifndef _KERNEL_PIBE_SAMPLER_OBJECTS_H
#define _KERNEL_PIBE_SAMPLER_OBJECTS_H

#include <linux/buildid.h>
#include <linux/kallsyms.h>
#include <linux/module.h>

/* Room for '#' and a number after a name. */
#define PIBE_ORDINAL_LEN	sizeof("#4294967295")

struct pibe_snapshot;

/**
 * struct pibe_object - one build of a module
 * @list: in a list of objects, in which vmlinux is implied
 * @mod: NULL once it is unloaded. Its addresses are named only until then.
 * @name: the module's
 * @ordinal: 1 for the first build of that name
 * @build_id: all zeroes if it has none
 */
struct pibe_object {
	struct list_head list;
	const struct module *mod;
	char name[MODULE_NAME_LEN];
	unsigned int ordinal;
	u8 build_id[BUILD_ID_SIZE_MAX];
};

/**
 * struct pibe_location - the name of an address
 * @symbol: the address of its symbol, or 0 if it is in no object
 * @text: as the samples file shows it
 */
struct pibe_location {
	unsigned long symbol;
	char text[MODULE_NAME_LEN + KSYM_NAME_LEN + 2 * PIBE_ORDINAL_LEN +
		  sizeof(":+0xffffffff/0xffffffff")];
};

int pibe_objects_load(struct list_head *objects, const struct module *mod, const char *name,
		      const u8 build_id[BUILD_ID_SIZE_MAX]);
void pibe_objects_unload(struct list_head *objects, const struct module *mod);
void pibe_objects_prune(struct list_head *objects);
void pibe_objects_list(const struct list_head *objects, struct pibe_snapshot *snapshot);
void pibe_locate(const struct list_head *objects, unsigned long addr,
		 struct pibe_location *location);

#endif /* _KERNEL_PIBE_SAMPLER_OBJECTS_H */
