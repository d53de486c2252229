// SPDX-License-Identifier: GPL-2.0
/*
 * Run a shell command while the programs of hooks.bpf.c are attached. Then
 * write how many calls each has seen to the file COUNTS.
 *
 * Usage: with-hooks OBJECT COUNTS COMMAND
 */

#include <bpf/libbpf.h>
#include <stdio.h>
#include <stdlib.h>

#include "../../workloads/driver/driver.h"

int main(int argc, char **argv)
{
	struct bpf_program *program;
	struct bpf_object *object;
	long calls[HOOK_COUNT];
	FILE *counts;

	EXPECT(argc == 4);
	EXPECT(object = bpf_object__open(argv[1]));
	CHECK(bpf_object__load(object));
	bpf_object__for_each_program(program, object)
		EXPECT(bpf_program__attach(program));

	EXPECT(!system(argv[3]));

	CHECK(bpf_map__lookup_elem(bpf_object__find_map_by_name(object, ".bss"),
				   &(int){ 0 }, sizeof(int), calls,
				   sizeof(calls), 0));
	EXPECT(counts = fopen(argv[2], "w"));
	for (int i = 0; i < HOOK_COUNT; i++)
		fprintf(counts, "%ld\n", calls[i]);
	CHECK(fclose(counts));
	/* Exiting detaches the programs. */
	return 0;
}
