// SPDX-License-Identifier: GPL-2.0
/*
 * Count branch records and stacks in the kernel. These programs read no kernel
 * structure, so one build runs on any kernel, with or without BTF.
 */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

#include "pair.h"
#include "pibe_window.h"

/* PERF_BR_SPEC_WRONG_PATH, in bits 24 and 25 of a record's third word. */
#define SPECULATION(record)	(((const __u64 *)(record))[2] >> 24 & 3)
#define WRONG_PATH		1

#define CACHE_LINE	64
#define INT3S		0xccccccccccccccccULL

/* In a static call's trampoline, a JMP and then these three bytes. */
#define JMP_BYTES		5
#define TRAMPOLINE_SIGNATURE	0xccb90f

struct bpf_perf_event_data;

char LICENSE[] SEC("license") = "GPL";

/* The collector rewrites this when modules come and go. */
struct layout layout;

__u64 samples;
__u64 dropped;
struct window replayed;

/* Allocated up front, as NMIs need. The collector sets the size. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__type(key, struct pair);
	__type(value, __u64);
} counts SEC(".maps");

/* Too large for the stack. The kernel never nests perf programs on a CPU. */
union scratch {
	struct window window;
	__u64 frames[MAX_FRAMES + 1];
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, union scratch);
} scratches SEC(".maps");

static union scratch *this_cpu_scratch(void)
{
	__u32 only = 0;

	return bpf_map_lookup_elem(&scratches, &only);
}

/* Global, so that the verifier walks it once and not for every record. */
__noinline int count_pair(__u64 kind, __u64 first, __u64 second)
{
	struct pair pair = { kind, first, second };
	__u64 *count = bpf_map_lookup_elem(&counts, &pair);
	__u64 zero = 0;

	if (!count) {
		/* Another CPU may get there first, which is just as good. */
		bpf_map_update_elem(&counts, &pair, &zero, BPF_NOEXIST);
		count = bpf_map_lookup_elem(&counts, &pair);
	}
	__sync_fetch_and_add(count ? count : &dropped, 1);
	return 0;
}

static int is_within(const struct extent *extent, __u64 address)
{
	return address >= extent->start && address < extent->end;
}

static int is_within_any(const struct extent *extents, __u64 address)
{
	for (int i = 0; i < MAX_EXTENTS; i++) {
		if (is_within(&extents[i], address))
			return 1;
	}
	return 0;
}

/*
 * The ITS mitigation allocates thunks that no list names. They fill the upper
 * half of each cache line, and INT3s fill the lower.
 */
static int is_its_thunk(__u64 address)
{
	__u64 lower[CACHE_LINE / 2 / sizeof(__u64)];

	if (address % CACHE_LINE < sizeof(lower))
		return 0;
	/* The helper gives zeroes if nothing is there. */
	bpf_probe_read_kernel(lower, sizeof(lower), (void *)(address - address % CACHE_LINE));
	return lower[0] == INT3S && lower[1] == INT3S && lower[2] == INT3S && lower[3] == INT3S;
}

/* A module's trampolines lie among its functions. */
static int is_static_call_trampoline(__u64 address)
{
	__u64 code;

	if (address % 4)
		return 0;
	bpf_probe_read_kernel(&code, sizeof(code), (void *)address);
	return code >> 8 * JMP_BYTES == TRAMPOLINE_SIGNATURE;
}

/* Global for the same reason. */
__noinline enum pibe_code classify(__u64 address)
{
	if ((__s64)address >= 0 || is_within(&layout.entry, address))
		return PIBE_CODE_OUTSIDE;
	if (is_within(&layout.text, address))
		return is_within_any(layout.thunks, address) ? PIBE_CODE_THUNK : PIBE_CODE_PLAIN;
	if (is_its_thunk(address) || is_static_call_trampoline(address))
		return PIBE_CODE_THUNK;
	return PIBE_CODE_PLAIN;
}

/* Likewise. */
__noinline int is_vm_exit(__u64 from, __u64 to)
{
	return is_within_any(layout.vm_exits, from) || is_within_any(layout.vm_exits, to);
}

/* The CPU goes on recording in a guest, so a window ends at its newest VM exit. */
static void cut_at_vm_exit(struct window *window)
{
	for (__u64 i = 0; i < MAX_RECORDS && i < window->length; i++) {
		if (is_vm_exit(window->records[i].from, window->records[i].to)) {
			window->length = i;
			return;
		}
	}
}

static void count_window(struct window *window)
{
	struct pibe_walk walk = {};

	cut_at_vm_exit(window);
	for (int i = MAX_RECORDS - 1; i >= 0; i--) {
		const struct perf_branch_entry *record = &window->records[i];
		struct pibe_span span = { record->from, record->to };

		if ((__u64)i >= window->length || SPECULATION(record) == WRONG_PATH)
			continue;
		pibe_walk_record(&walk, span, classify(span.from), classify(span.to));
		if (walk.range.from)
			count_pair(PAIR_RANGE, walk.range.from, walk.range.to);
		if (walk.branch.from)
			count_pair(PAIR_BRANCH, walk.branch.from, walk.branch.to);
	}
	__sync_fetch_and_add(&samples, 1);
}

/* A perf program returns 0 to keep the sample out of the ring buffer. */
SEC("perf_event")
int count_branches(struct bpf_perf_event_data *context)
{
	union scratch *scratch = this_cpu_scratch();
	long bytes;

	if (!scratch)
		return 0;
	bytes = bpf_read_branch_records(context, scratch->window.records,
					sizeof(scratch->window.records), 0);
	if (bytes <= 0)
		return 0;
	scratch->window.length = bytes / sizeof(struct perf_branch_entry);
	count_window(&scratch->window);
	return 0;
}

/* For BPF_PROG_RUN: no emulator has branch records. */
SEC("raw_tp")
int count_replayed(void *context)
{
	count_window(&replayed);
	return 0;
}

SEC("perf_event")
int count_stack(struct bpf_perf_event_data *context)
{
	union scratch *scratch = this_cpu_scratch();

	/* The helper fills the rest with zeroes, and the last frame always is. */
	if (!scratch || bpf_get_stack(context, scratch->frames, MAX_FRAMES * sizeof(__u64), 0) <= 0)
		return 0;
	for (int i = 0; i < MAX_FRAMES && scratch->frames[i]; i++) {
		struct pair pair = stack_pair(i, scratch->frames[i], scratch->frames[i + 1]);

		count_pair(pair.kind, pair.first, pair.second);
	}
	__sync_fetch_and_add(&samples, 1);
	return 0;
}
