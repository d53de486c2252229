/* SPDX-License-Identifier: GPL-2.0 */
/* The collector's parts. One that fails ends the program, unless it returns an error. */
#ifndef COLLECTOR_H
#define COLLECTOR_H

#include <stdbool.h>
#include <stdio.h>
#include <sys/types.h>

#include "pair.h"

enum source {
	SOURCE_BEST,
	SOURCE_BRANCHES,
	SOURCE_TIMER,
};

extern const char *const source_names[];

/* tally.c: everything that was counted */

struct tally {
	__u64 samples;
	__u64 dropped;
	__u64 slots;		/* the most pairs that it takes */
	__u64 used;
	void *tree;
};

extern struct tally tally;

void *allocated(void *memory);
void tally_add(struct pair pair, __u64 count);
void tally_print(FILE *file);

/* program.c: the BPF programs */

int program_load(enum source source, bool replay);
int program_fd(void);
void program_update_layout(void);
void program_replay(const char *path);
void program_finish(void);

/* ring.c: stacks from perf's ring buffer, where there is no BPF */

struct perf_event_mmap_page *ring_map(int event);
void ring_drain(struct perf_event_mmap_page *ring);
void ring_unmap(struct perf_event_mmap_page *ring);

/* branch_event.c: what starts a window of branch records on this machine */

void branch_event_choose(struct perf_event_attr *attr);

/* events.c: a perf event on each CPU */

struct sampling {
	enum source source;
	__u64 period;
	bool only_command;
	int program;		/* negative for a ring buffer */
};

int events_probe(const struct sampling *sampling);
void events_start(const struct sampling *sampling);
bool events_wait(int signals, int input);
void events_stop(void);

/* output.c: the samples file */

void output_open(const char *path);
void output_write(const struct sampling *sampling);

/* modules.c: which modules are loaded, and which were */

struct module {
	char name[64];
	struct extent extent;
	char build_id[41];
	bool loaded;
	bool was_loaded;	/* at the scan before */
};

bool modules_scan(void);
const struct module *module_named(const char *name);
bool modules_vacated(__u64 address);
void modules_print(FILE *file);

/* symbols.c: names in place of addresses */

void symbols_check(void);
void symbols_read(void);
struct extent symbols_extent(const char *name);
bool symbols_same(__u64 first, __u64 second);
void symbols_print(FILE *file, __u64 address);

/* layout.c: where the running kernel has its thunks, entry text and VM exits */

struct layout layout_read(void);

#endif /* COLLECTOR_H */
