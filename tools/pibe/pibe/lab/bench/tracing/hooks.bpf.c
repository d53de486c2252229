// SPDX-License-Identifier: GPL-2.0
/*
 * BPF programs that count the calls of kernel functions. KIND is "fentry" or
 * "kprobe", and HOOKS has a HOOK(name) for each of the HOOK_COUNT functions.
 */

#define SECTION(name) __attribute__((section(name)))

#define HOOK(name)                                            \
	SECTION(KIND "/" #name) int on_##name(void *)         \
	{                                                     \
		__sync_fetch_and_add(&calls[__COUNTER__], 1); \
		return 0;                                     \
	}

SECTION("license") char program_license[] = "GPL";
long calls[HOOK_COUNT];

HOOKS
