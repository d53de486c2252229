// SPDX-License-Identifier: GPL-2.0
/* Load the BPF programs, and fetch what they counted. */
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <err.h>
#include <errno.h>
#include <stdlib.h>

#include "collector.h"
#include "count.skel.h"

static struct count_bpf *skeleton;
static struct bpf_program *sampler;

void program_update_layout(void)
{
	if (skeleton && sampler == skeleton->progs.count_branches)
		skeleton->bss->layout = layout_read();
}

/* Returns 0 or a negative errno. */
int program_load(enum source source, bool replay)
{
	int error;

	/* A kernel without BPF is no reason for a page of warnings. */
	if (!getenv("PIBE_BPF_LOG"))
		libbpf_set_print(NULL);

	skeleton = count_bpf__open();
	if (!skeleton)
		return -errno;
	sampler = source == SOURCE_TIMER ? skeleton->progs.count_stack :
					   skeleton->progs.count_branches;
	bpf_program__set_autoload(skeleton->progs.count_stack, false);
	bpf_program__set_autoload(skeleton->progs.count_branches, false);
	bpf_program__set_autoload(skeleton->progs.count_replayed, replay);
	bpf_program__set_autoload(sampler, true);
	bpf_map__set_max_entries(skeleton->maps.counts, tally.slots);
	program_update_layout();

	error = count_bpf__load(skeleton);
	if (error) {
		count_bpf__destroy(skeleton);
		skeleton = NULL;
	}
	return error;
}

int program_fd(void)
{
	return bpf_program__fd(sampler);
}

static bool read_window(FILE *file, const char *path, struct window *window)
{
	size_t bytes = fread(&window->length, 1, sizeof(window->length), file);
	bool whole = bytes == sizeof(window->length) && window->length <= MAX_RECORDS;

	if (!bytes && !ferror(file))
		return false;
	for (__u64 i = 0; whole && i < window->length; i++)
		whole = fread(&window->records[i], 2 * sizeof(__u64), 1, file);
	if (!whole)
		errx(1, "%s: a window is cut off, or has over %d records", path, MAX_RECORDS);
	return true;
}

/* Each window is its length, then each record's source and target, all as __u64. */
void program_replay(const char *path)
{
	LIBBPF_OPTS(bpf_test_run_opts, options);
	FILE *file = fopen(path, "re");

	if (!file)
		err(1, "%s", path);
	while (read_window(file, path, &skeleton->bss->replayed)) {
		if (bpf_prog_test_run_opts(bpf_program__fd(skeleton->progs.count_replayed),
					   &options))
			err(1, "cannot run the BPF program");
	}
	fclose(file);
}

void program_finish(void)
{
	struct pair pair, *previous = NULL;
	__u64 count;
	int counts;

	if (!skeleton)
		return;
	counts = bpf_map__fd(skeleton->maps.counts);
	for (; !bpf_map_get_next_key(counts, previous, &pair); previous = &pair) {
		if (!bpf_map_lookup_elem(counts, &pair, &count))
			tally_add(pair, count);
	}
	tally.samples += skeleton->bss->samples;
	tally.dropped += skeleton->bss->dropped;
	count_bpf__destroy(skeleton);
}
