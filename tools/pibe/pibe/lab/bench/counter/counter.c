// SPDX-License-Identifier: GPL-2.0
/*
 * A QEMU plugin that counts what a kernel executes between two markers.
 *
 *   out=FILE            gets one line of JSON for each pair of markers
 *   thunks=START-END    where thunks lie, in hexadecimal; may be repeated
 *   switches=START-END  the same for switch stubs
 *   by-address=on       also report how often each instruction ran
 *
 * It decodes what the CPU executes, so patched and generated code count too.
 */

#include <err.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../../workloads/qemu_plugin.h"
#include "decode.h"

enum region { REGION_PLAIN, REGION_THUNK, REGION_SWITCH };

struct range {
	uint64_t start, end;
	enum region region;
	struct range *next;
};

/* Events that are charged to the instruction that caused them. */
struct events {
	uint64_t thunks, bare, switches, executions;
};

/*
 * A kernel instruction, as QEMU translated it. QEMU may translate an address
 * more than once, so several sites can have the same address.
 */
struct site {
	uint64_t address;
	enum kind kind;
	enum region region;
	struct events events;
	struct site *next;
};

struct totals {
	uint64_t instructions, branches, unfenced;
};

int qemu_plugin_version = QEMU_PLUGIN_VERSION;

static FILE *out;
static bool by_address;
static struct range *ranges;
static struct site *sites;

static bool counting;
static struct totals totals;
static struct site user_space;
static struct site *previous = &user_space;
/*
 * The last instruction that ran outside thunks and stubs. When a switch misses
 * and goes on to a thunk, the thunk is charged to this instruction.
 */
static struct site *origin = &user_space;

static bool holds(const struct range *range, uint64_t address)
{
	return address >= range->start && address < range->end;
}

static void count_entry(const struct site *site)
{
	/* An interrupt that returns into a thunk does not enter it again. */
	if (site->region == previous->region || previous->kind == KIND_IRET)
		return;
	if (site->region == REGION_THUNK)
		origin->events.thunks++;
	else if (site->region == REGION_SWITCH)
		origin->events.switches++;
}

static void count_branch(struct site *site)
{
	totals.branches++;
	if (site->region != REGION_THUNK)
		site->events.bare++;
	else if (site->kind == KIND_RETURN && previous->kind != KIND_LFENCE &&
		 previous->kind != KIND_IRET)
		totals.unfenced++;
}

static void count(unsigned int, void *data)
{
	struct site *site = data;

	if (!counting)
		return;
	/* QEMU starts a repeated instruction afresh for every element. */
	if (site->kind == KIND_REPEATED && site->address == previous->address)
		return;

	totals.instructions++;
	site->events.executions += by_address;
	count_entry(site);
	if (site->kind == KIND_RETURN || site->kind == KIND_INDIRECT)
		count_branch(site);

	previous = site;
	if (site->region == REGION_PLAIN)
		origin = site;
}

static void start(unsigned int, void *)
{
	totals = (struct totals){};
	previous = &user_space;
	counting = true;
}

static void stop(unsigned int, void *)
{
	const char *separator = "";

	counting = false;
	fprintf(out,
		"{\"instructions\": %" PRIu64 ", \"branches\": %" PRIu64
		", \"unfenced\": %" PRIu64 ", \"sites\": [",
		totals.instructions, totals.branches, totals.unfenced);
	for (struct site *site = sites; site; site = site->next) {
		struct events *events = &site->events;

		if (!events->thunks && !events->bare && !events->switches &&
		    !events->executions)
			continue;
		fprintf(out,
			"%s[%" PRIu64 ", %" PRIu64 ", %" PRIu64 ", %" PRIu64
			", %" PRIu64 "]",
			separator, site->address, events->thunks, events->bare,
			events->switches, events->executions);
		*events = (struct events){};
		separator = ", ";
	}
	fputs("]}\n", out);
	if (fflush(out))
		err(1, "counter: cannot write the counts");
}

static void *allocate(size_t size)
{
	void *memory = malloc(size);

	if (!memory)
		err(1, "counter");
	return memory;
}

static enum region region_of(uint64_t address)
{
	for (struct range *range = ranges; range; range = range->next)
		if (holds(range, address))
			return range->region;
	return REGION_PLAIN;
}

static struct site *add_site(uint64_t address, enum kind kind)
{
	struct site *site = allocate(sizeof(*site));

	*site = (struct site){ .address = address,
			       .kind = kind,
			       .region = region_of(address),
			       .next = sites };
	sites = site;
	return site;
}

static void on_execute(struct qemu_plugin_insn *insn, execute_fn *callback,
		       void *data)
{
	qemu_plugin_register_vcpu_insn_exec_cb(insn, callback,
					       QEMU_PLUGIN_CB_NO_REGS, data);
}

static void instrument(struct qemu_plugin_insn *insn)
{
	uint64_t address = qemu_plugin_insn_vaddr(insn);
	size_t size = qemu_plugin_insn_size(insn);
	enum kind kind =
		size ? decode(qemu_plugin_insn_data(insn), size) : KIND_OTHER;
	bool in_kernel = address >> 63;

	if (in_kernel)
		on_execute(insn, count, add_site(address, kind));
	else if (kind == KIND_START)
		on_execute(insn, start, NULL);
	else if (kind == KIND_STOP)
		on_execute(insn, stop, NULL);
}

static void translate(uint64_t, struct qemu_plugin_tb *tb)
{
	for (size_t i = 0; i < qemu_plugin_tb_n_insns(tb); i++)
		instrument(qemu_plugin_tb_get_insn(tb, i));
}

static bool add_range(const char *argument, const char *key, enum region region)
{
	struct range range = { .region = region, .next = ranges };

	if (strncmp(argument, key, strlen(key)) ||
	    sscanf(argument + strlen(key), "%" SCNx64 "-%" SCNx64, &range.start,
		   &range.end) != 2)
		return false;
	ranges = allocate(sizeof(*ranges));
	*ranges = range;
	return true;
}

int qemu_plugin_install(uint64_t id, const struct qemu_info_t *, int argc,
			char **argv)
{
	for (int i = 0; i < argc; i++) {
		if (!strncmp(argv[i], "out=", strlen("out="))) {
			out = fopen(argv[i] + strlen("out="), "w");
			if (!out)
				err(1, "counter: %s", argv[i]);
		} else if (!strcmp(argv[i], "by-address=on")) {
			by_address = true;
		} else if (!add_range(argv[i], "thunks=", REGION_THUNK) &&
			   !add_range(argv[i], "switches=", REGION_SWITCH)) {
			errx(1, "counter: bad argument %s", argv[i]);
		}
	}
	if (!out)
		errx(1, "counter: out=FILE is missing");

	qemu_plugin_register_vcpu_tb_trans_cb(id, translate);
	return 0;
}
