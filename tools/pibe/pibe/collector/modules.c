// SPDX-License-Identifier: GPL-2.0
/* Follow the modules, so that none is charged with the samples of one that lay there before. */
#include <elf.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "collector.h"

#define NOTE_BYTES(size)	(((size) + 3UL) & ~3UL)

static struct module *modules;
static size_t nr_modules;

/* @hex has room for a SHA-1, which is what the kernel's build asks for. */
static void read_build_id(const char *path, char hex[static 41])
{
	FILE *file = fopen(path, "re");
	unsigned char body[256];
	Elf64_Nhdr note;

	strcpy(hex, "none");
	if (!file)
		return;
	while (fread(&note, sizeof(note), 1, file)) {
		size_t name = NOTE_BYTES(note.n_namesz), size = name + NOTE_BYTES(note.n_descsz);

		if (size > sizeof(body) || fread(body, 1, size, file) != size)
			break;
		if (note.n_type != NT_GNU_BUILD_ID || name != sizeof(ELF_NOTE_GNU) ||
		    memcmp(body, ELF_NOTE_GNU, name) || note.n_descsz > 20)
			continue;
		for (size_t i = 0; i < note.n_descsz; i++)
			sprintf(hex + 2 * i, "%02x", body[name + i]);
	}
	fclose(file);
}

/* Returns whether the last scan did not see it. */
static bool note_loaded(const struct module *module)
{
	size_t i = 0;
	bool is_new;

	while (i < nr_modules && (modules[i].extent.start != module->extent.start ||
				  strcmp(modules[i].name, module->name) ||
				  strcmp(modules[i].build_id, module->build_id)))
		i++;
	is_new = i == nr_modules || !modules[i].was_loaded;
	if (i == nr_modules)
		modules = allocated(reallocarray(modules, ++nr_modules, sizeof(*modules)));
	modules[i] = *module;
	return is_new;
}

/* Returns whether a module has come since the last scan. */
bool modules_scan(void)
{
	FILE *file = fopen("/proc/modules", "re");
	struct module module = { .loaded = true };
	char path[PATH_MAX];
	bool has_new = false;
	__u64 size;

	/* The kernel has no modules. */
	if (!file)
		return false;
	for (size_t i = 0; i < nr_modules; i++) {
		modules[i].was_loaded = modules[i].loaded;
		modules[i].loaded = false;
	}
	while (fscanf(file, "%63s %llu %*s %*s %*s %llx%*[^\n]", module.name, &size,
		      &module.extent.start) == 3) {
		module.extent.end = module.extent.start + size;
		snprintf(path, sizeof(path), "/sys/module/%s/notes/.note.gnu.build-id", module.name);
		read_build_id(path, module.build_id);
		/* Its notes are the last to come and the first to go. */
		if (strcmp(module.build_id, "none"))
			has_new |= note_loaded(&module);
	}
	fclose(file);
	return has_new;
}

const struct module *module_named(const char *name)
{
	for (size_t i = 0; i < nr_modules; i++) {
		if (modules[i].loaded && !strcmp(modules[i].name, name))
			return &modules[i];
	}
	return NULL;
}

bool modules_vacated(__u64 address)
{
	for (size_t i = 0; i < nr_modules; i++) {
		if (!modules[i].loaded && address >= modules[i].extent.start &&
		    address < modules[i].extent.end)
			return true;
	}
	return false;
}

void modules_print(FILE *file)
{
	char build_id[41];

	read_build_id("/sys/kernel/notes", build_id);
	fprintf(file, "# object vmlinux %s\n", build_id);
	for (size_t i = 0; i < nr_modules; i++) {
		if (modules[i].loaded)
			fprintf(file, "# object %s %s\n", modules[i].name, modules[i].build_id);
	}
}
