// SPDX-License-Identifier: GPL-2.0
/* "objtool --pibe": see Documentation/pibe/objtool.rst. */

#include <stdio.h>

#include <objtool/builtin.h>
#include <objtool/objtool.h>

#include "pibe.h"
#include "switches.h"
#include "verify.h"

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
	if (plan_switches(&branches))
		return 1;
	return file->elf->changed && elf_write(file->elf);
}
