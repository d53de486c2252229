/* SPDX-License-Identifier: GPL-2.0 */
/* Drive the profiler and parse what it prints. Any error ends the test. */
#ifndef PIBE_PROFILE_H
#define PIBE_PROFILE_H

#include <stddef.h>

struct edge {
	unsigned long count;
	const char *caller, *callee, *place, *kind;
};

struct profile {
	unsigned long dropped;
	size_t nr_edges;
	struct edge *edges;
};

/* Reset, then enable. */
void start_counting(void);
void stop_counting(void);

/* The result points into @text, and lives as long as the test. */
struct profile parse_profile(char *text);
struct profile read_profile(void);

/*
 * Add up the edges that match. A function is given as NAME or as FILE:NAME;
 * NULL matches anything.
 */
unsigned long calls(const struct profile *profile, const char *caller, const char *callee,
		    const char *kind);

/* One vfs_write() to write_full() each, which nothing else is likely to call. */
void write_to_dev_full(int times);

#endif /* PIBE_PROFILE_H */
