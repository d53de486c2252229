// SPDX-License-Identifier: GPL-2.0
/*
 * Run a command while a BPF program is attached to one kernel function.
 *
 * Usage: with_probe fentry|fmod_ret MODULE:BTF_ID COMMAND...
 *        with_probe kprobe_multi|override NAME COMMAND...
 *
 * fentry and kprobe_multi count the calls, in a map that the command finds at
 * the descriptor COUNTER_FD. fmod_ret and override make every call fail with
 * EXDEV. MODULE may be "vmlinux".
 *
 * If the verifier rejects the program, as it does for a function that returns a
 * structure, this prints "refused" and does not run the command.
 */
#include <bpf/bpf.h>
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "count_calls.h"

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))

static int load(enum bpf_prog_type type, const struct bpf_insn *code,
		size_t length, struct bpf_prog_load_opts *options)
{
	int program = bpf_prog_load(type, NULL, "GPL", code, length, options);

	if (program == -EINVAL) {
		puts("refused");
		exit(0);
	}
	return CHECK(program);
}

static int load_counting(enum bpf_prog_type type,
			 struct bpf_prog_load_opts *options)
{
	int map = CHECK(bpf_map_create(BPF_MAP_TYPE_ARRAY, NULL, sizeof(int),
				       sizeof(long), 1, NULL));
	const struct bpf_insn code[] = {
		{ BPF_LD | BPF_DW, BPF_REG_1, BPF_PSEUDO_MAP_VALUE, 0, map },
		{},
		{ BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_0, 0, 0, 1 },
		{ BPF_STX | BPF_ATOMIC | BPF_DW, BPF_REG_1, BPF_REG_0, 0,
		  BPF_ADD },
		{ BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_0, 0, 0, 0 },
		{ BPF_JMP | BPF_EXIT, 0, 0, 0, 0 },
	};

	CHECK(dup2(map, COUNTER_FD));
	return load(type, code, LENGTH(code), options);
}

static int open_btf(const char *module)
{
	for (__u32 id = 0;;) {
		char name[64];
		struct bpf_btf_info info = { .name = (uintptr_t)name,
					     .name_len = sizeof(name) };
		__u32 size = sizeof(info);
		int btf;

		CHECK(bpf_btf_get_next_id(id, &id));
		btf = CHECK(bpf_btf_get_fd_by_id(id));
		CHECK(bpf_obj_get_info_by_fd(btf, &info, &size));
		if (!strcmp(name, module))
			return btf;
		close(btf);
	}
}

static struct bpf_prog_load_opts aimed_at(char *target,
					  enum bpf_attach_type type)
{
	const char *module = strsep(&target, ":");

	EXPECT(target);
	return (struct bpf_prog_load_opts){
		.sz = sizeof(struct bpf_prog_load_opts),
		.expected_attach_type = type,
		.attach_btf_obj_fd = open_btf(module),
		.attach_btf_id = atoi(target),
	};
}

static int link_multi(int program, const char *name)
{
	LIBBPF_OPTS(bpf_link_create_opts, options, .kprobe_multi.syms = &name,
		    .kprobe_multi.cnt = 1);

	return bpf_link_create(program, 0, BPF_TRACE_KPROBE_MULTI, &options);
}

static int attach_fentry(char *target)
{
	auto options = aimed_at(target, BPF_TRACE_FENTRY);

	return bpf_raw_tracepoint_open(
		NULL, load_counting(BPF_PROG_TYPE_TRACING, &options));
}

static int attach_fmod_ret(char *target)
{
	auto options = aimed_at(target, BPF_MODIFY_RETURN);
	const struct bpf_insn code[] = {
		{ BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_0, 0, 0, -EXDEV },
		{ BPF_JMP | BPF_EXIT, 0, 0, 0, 0 },
	};

	return bpf_raw_tracepoint_open(NULL, load(BPF_PROG_TYPE_TRACING, code,
						  LENGTH(code), &options));
}

static int attach_kprobe_multi(char *name)
{
	LIBBPF_OPTS(bpf_prog_load_opts, options,
		    .expected_attach_type = BPF_TRACE_KPROBE_MULTI);

	return link_multi(load_counting(BPF_PROG_TYPE_KPROBE, &options), name);
}

static int attach_override(char *name)
{
	LIBBPF_OPTS(bpf_prog_load_opts, options,
		    .expected_attach_type = BPF_TRACE_KPROBE_MULTI);
	const struct bpf_insn code[] = {
		{ BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_2, 0, 0, -EXDEV },
		{ BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_override_return },
		{ BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_0, 0, 0, 0 },
		{ BPF_JMP | BPF_EXIT, 0, 0, 0, 0 },
	};

	return link_multi(
		load(BPF_PROG_TYPE_KPROBE, code, LENGTH(code), &options), name);
}

static const struct {
	const char *name;
	int (*attach)(char *target);
} kinds[] = {
	{ "fentry", attach_fentry },
	{ "fmod_ret", attach_fmod_ret },
	{ "kprobe_multi", attach_kprobe_multi },
	{ "override", attach_override },
};

static void run(char **command)
{
	pid_t child = CHECK(fork());

	if (!child)
		CHECK(execvp(command[0], command));
	reap(child);
}

int main(int argc, char **argv)
{
	EXPECT(argc > 3);
	for (size_t i = 0; i < LENGTH(kinds); i++) {
		if (strcmp(kinds[i].name, argv[1]))
			continue;
		CHECK(kinds[i].attach(argv[2]));
		run(argv + 3);
		return 0;
	}
	fail("there is no such kind of probe");
}
