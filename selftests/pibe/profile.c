// SPDX-License-Identifier: GPL-2.0

#include <err.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../kselftest.h"
#include "files.h"
#include "profile.h"

void start_counting(void)
{
	write_file(PIBE_DIR "reset", "1");
	write_file(PIBE_DIR "enable", "1");
}

void stop_counting(void)
{
	write_file(PIBE_DIR "enable", "0");
}

static char *next_field(char **rest, const char *delimiter)
{
	char *field = strsep(rest, delimiter);

	if (!*rest || !*field)
		errx(KSFT_FAIL, "edges: a field is missing near \"%s\"", field);
	return field;
}

static struct edge parse_edge(char *line)
{
	struct edge edge;
	char *end;

	edge.count = strtoul(next_field(&line, "\t"), &end, 10);
	edge.caller = next_field(&line, "\t");
	edge.callee = next_field(&line, "\t");
	edge.place = next_field(&line, "\t");
	edge.kind = line;
	if (*end || strchr(edge.kind, '\t'))
		errx(KSFT_FAIL, "edges: a malformed call from %s", edge.caller);
	return edge;
}

struct profile parse_profile(char *text)
{
	struct profile profile;
	int header_len;

	if (sscanf(text,
		   "# pibe-profile 1\n# kernel %*s\n# source counters\n# dropped %lu\n# edges %zu\n%n",
		   &profile.dropped, &profile.nr_edges, &header_len) != 2)
		errx(KSFT_FAIL, "edges: a malformed header");
	text += header_len;

	profile.edges = calloc(profile.nr_edges, sizeof(*profile.edges));
	if (!profile.edges)
		err(KSFT_FAIL, "calloc");
	for (size_t i = 0; i < profile.nr_edges; i++)
		profile.edges[i] = parse_edge(next_field(&text, "\n"));
	if (*text)
		errx(KSFT_FAIL, "edges: more lines than the header says");
	return profile;
}

struct profile read_profile(void)
{
	return parse_profile(read_file(PIBE_DIR "edges"));
}

static bool matches(const char *field, const char *wanted)
{
	const char *colon = strrchr(field, ':');

	return !wanted || !strcmp(field, wanted) || (colon && !strcmp(colon + 1, wanted));
}

unsigned long calls(const struct profile *profile, const char *caller, const char *callee,
		    const char *kind)
{
	unsigned long sum = 0;

	for (size_t i = 0; i < profile->nr_edges; i++) {
		const struct edge *edge = &profile->edges[i];

		if (matches(edge->callee, callee) && matches(edge->caller, caller) &&
		    matches(edge->kind, kind))
			sum += edge->count;
	}
	return sum;
}

void write_to_dev_full(int times)
{
	while (times--) {
		if (try_write("/dev/full", "x") != ENOSPC)
			errx(KSFT_FAIL, "/dev/full did not say that it is full");
	}
}
