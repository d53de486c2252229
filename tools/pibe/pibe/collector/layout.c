// SPDX-License-Identifier: GPL-2.0
/* Find the code that a window passes through or ends at, whatever order the linker gave it. */
#include "collector.h"

static struct extent between(const char *first, const char *end)
{
	struct extent extent = { symbols_extent(first).start, symbols_extent(end).start };

	/*
	 * kallsyms leaves out a mark that lies at the very end of the text. On no
	 * kernel does C code follow the first thunk.
	 */
	if (extent.start && !extent.end)
		extent.end = symbols_extent("_etext").start;
	return extent.start ? extent : (struct extent){};
}

struct layout layout_read(void)
{
	symbols_read();
	return (struct layout){
		.text = between("_stext", "_etext"),
		.entry = between("__entry_text_start", "__entry_text_end"),
		.thunks = {
#define PIBE_PASSAGE(first, end)	between(first, end),
#include "landmarks.h"
#define PIBE_THUNK_OUTLIER(symbol)	symbols_extent(symbol),
#include "thunk_list.h"
		},
		.vm_exits = {
#define PIBE_VM_EXIT(symbol)		symbols_extent(symbol),
#include "landmarks.h"
		},
	};
}
