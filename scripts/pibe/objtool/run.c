// SPDX-License-Identifier: GPL-2.0
/*
 * The entry point of "objtool --pibe". It first checks that every branch is
 * protected, and then plans the switches. See Documentation/pibe/objtool.rst.
 */

#include <stdio.h>

#include <objtool/builtin.h>
#include <objtool/objtool.h>

#include "learnable.h"
#include "pibe.h"
#include "switch/plan.h"
#include "switches.h"
#include "verify.h"

static int prepare_switches(const struct branches *branches)
{
	struct call_graph graph;

	/* A file that has been through here before keeps the lists that it has. */
	if (find_section_by_name(branches->elf, ".pibe_switches") ||
	    find_section_by_name(branches->elf, PIBE_LEARNABLE_SECTION) ||
	    !read_call_graph(branches, &graph))
		return 0;

	return (opts.jumpswitch && list_learnable(&graph)) || (!opts.module && plan_switches(&graph));
}

int pibe_run(const char *name)
{
	struct objtool_file *file;
	struct branches branches;
	unsigned int faults;

	if (opts.retpoline || opts.rethunk || opts.orc || opts.ibt || opts.static_call ||
	    opts.stackval || opts.noinstr || opts.uaccess || opts.mcount || opts.sls) {
		fprintf(stderr, "error: objtool: --pibe can't be combined with other actions\n");
		return 1;
	}

	file = objtool_open_read(name);
	if (!file || decode_branches(file->elf, &branches))
		return 1;

	faults = verify_branches(&branches);
	if (faults) {
		fprintf(stderr, "%s: error: objtool: unprotected branches: %u; see Documentation/pibe/objtool.rst\n",
			name, faults);
		return 1;
	}

	if (opts.stats)
		printf("text-bytes\t%lu\n", branches.text_bytes);
	if (prepare_switches(&branches))
		return 1;
	return file->elf->changed && elf_write(file->elf);
}
