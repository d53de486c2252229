// SPDX-License-Identifier: GPL-2.0
/* Name addresses by kallsyms, as the kernel's own sampler does. This undoes KASLR. */
#include <err.h>
#include <stdlib.h>
#include <string.h>

#include "collector.h"

struct symbol {
	struct extent extent;
	char *name;
	const char *object;	/* NULL for BPF programs, trampolines and the like */
	__u64 limit;		/* where the object ends at the latest */
};

static struct symbol *symbols;	/* of text, by address */
static size_t nr_symbols;

static int by_address(const void *left, const void *right)
{
	const struct symbol *a = left, *b = right;

	if (a->extent.start != b->extent.start)
		return a->extent.start < b->extent.start ? -1 : 1;
	return strcmp(a->name, b->name);
}

static int by_name(const void *left, const void *right)
{
	const struct symbol *a = left, *b = right;

	return strcmp(a->object ?: "", b->object ?: "") ?: strcmp(a->name, b->name) ?:
	       by_address(a, b);
}

static void number_namesakes(void)
{
	size_t first = 0;
	char *numbered;

	qsort(symbols, nr_symbols, sizeof(*symbols), by_name);
	for (size_t i = 1; i < nr_symbols; i++) {
		if (symbols[i].object != symbols[first].object ||
		    strcmp(symbols[i].name, symbols[first].name)) {
			first = i;
			continue;
		}
		if (asprintf(&numbered, "%s#%zu", symbols[i].name, i - first + 1) < 0)
			numbered = NULL;
		free(symbols[i].name);
		symbols[i].name = allocated(numbered);
	}
}

/* It reaches to the next symbol, and is empty if the kernel has none of that name. */
struct extent symbols_extent(const char *name)
{
	for (size_t i = 0; i < nr_symbols; i++) {
		if (!strcmp(symbols[i].name, name))
			return symbols[i].extent;
	}
	return (struct extent){};
}

static void add_symbol(__u64 address, const char *name, const char *module_name)
{
	const struct module *module = *module_name ? module_named(module_name) : NULL;
	static size_t room;

	if (nr_symbols == room) {
		room = 2 * room + 1024;
		symbols = allocated(reallocarray(symbols, room, sizeof(*symbols)));
	}
	symbols[nr_symbols++] = (struct symbol){
		.extent.start = address,
		.name = allocated(strdup(name)),
		.object = module ? module->name : *module_name ? NULL : "vmlinux",
		.limit = module ? module->extent.end : 0,
	};
}

static void find_ends(void)
{
	__u64 next = -1, end_of_text = symbols_extent("_etext").start;

	qsort(symbols, nr_symbols, sizeof(*symbols), by_address);
	for (size_t i = nr_symbols; i--;) {
		__u64 limit = symbols[i].limit ?: end_of_text;

		if (i + 1 < nr_symbols && symbols[i + 1].extent.start > symbols[i].extent.start)
			next = symbols[i + 1].extent.start;
		symbols[i].extent.end = next < limit ? next : limit;
	}
}

static FILE *open_kallsyms(void)
{
	FILE *file = fopen("/proc/kallsyms", "re");

	if (!file)
		errx(1, "there is no /proc/kallsyms; mount /proc, or set CONFIG_KALLSYMS");
	return file;
}

/* Fails now if the samples could not be named later. */
void symbols_check(void)
{
	FILE *file = open_kallsyms();
	__u64 address = 0;
	char type = 0;

	while (type != 'T' && fscanf(file, "%llx %c%*[^\n]", &address, &type) == 2)
		;
	fclose(file);
	if (!address)
		errx(1, "/proc/kallsyms hides addresses; run as root, with kptr_restrict below 2");
}

/* The names stay valid until the next modules_scan(). */
void symbols_read(void)
{
	FILE *file = open_kallsyms();
	char line[1024], name[512], module[64], type;
	__u64 address;

	modules_scan();
	while (nr_symbols)
		free(symbols[--nr_symbols].name);
	while (fgets(line, sizeof(line), file)) {
		module[0] = '\0';
		if (sscanf(line, "%llx %c %511s [%63[^]]", &address, &type, name, module) >= 3 &&
		    address && strchr("tTwW", type))
			add_symbol(address, name, module);
	}
	fclose(file);
	number_namesakes();
	find_ends();
}

static const struct symbol *symbol_at(__u64 address)
{
	size_t low = 0, high = nr_symbols;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (symbols[middle].extent.start <= address)
			low = middle + 1;
		else
			high = middle;
	}
	if (!low-- || address >= symbols[low].extent.end || !symbols[low].object ||
	    modules_vacated(address))
		return NULL;
	return &symbols[low];
}

bool symbols_same(__u64 first, __u64 second)
{
	return symbol_at(first) && symbol_at(first) == symbol_at(second);
}

void symbols_print(FILE *file, __u64 address)
{
	const struct symbol *symbol = symbol_at(address);

	if (symbol)
		fprintf(file, "%s:%s+0x%llx/0x%llx", symbol->object, symbol->name,
			address - symbol->extent.start, symbol->extent.end - symbol->extent.start);
	else
		fputs("[unknown]", file);
}
