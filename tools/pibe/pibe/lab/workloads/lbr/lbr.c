// SPDX-License-Identifier: GPL-2.0
/*
 * A QEMU plugin that stands in for the last branch records of one CPU, set to
 * record every taken branch that ends in the kernel. System calls, interrupts
 * and exceptions are such branches. Returns to user space are not.
 *
 *   branches=PERIOD:FILE      a window after each PERIOD recorded branches
 *   instructions=PERIOD:FILE  a window after each PERIOD kernel instructions
 *
 * A window is 32 pairs of 64-bit source and target, newest first.
 */

#include <err.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "../qemu_plugin.h"
#include "lbr.h"

#define DEPTH 32

/*
 * A callback gets only one argument, so an instruction's size is packed into
 * the top byte of its address. In a kernel address that byte is all ones.
 */
#define SIZE_SHIFT 56

struct record {
	uint64_t source, target;
};

struct event {
	const char *name;
	uint64_t period, count;
	FILE *out;
};

int qemu_plugin_version = QEMU_PLUGIN_VERSION;

static struct event branches = { .name = "branches" };
static struct event instructions = { .name = "instructions" };

static bool sampling;
static struct record ring[DEPTH];
static uint64_t recorded;
static uint64_t previous, fall_through;

static void write_window(FILE *out)
{
	for (uint64_t age = 1; age <= DEPTH && recorded >= DEPTH; age++)
		fwrite(&ring[(recorded - age) % DEPTH], sizeof(*ring), 1, out);
}

static void count(struct event *event)
{
	if (event->out && ++event->count == event->period) {
		event->count = 0;
		write_window(event->out);
	}
}

static void on_kernel_instruction(unsigned int, void *data)
{
	uint64_t address = (uintptr_t)data | UINT64_MAX << SIZE_SHIFT;

	/* QEMU starts a repeated instruction afresh for every element. */
	if (!sampling || address == previous)
		return;
	if (address != fall_through) {
		ring[recorded++ % DEPTH] = (struct record){ previous, address };
		count(&branches);
	}
	count(&instructions);
	previous = address;
	fall_through = address + ((uintptr_t)data >> SIZE_SHIFT);
}

static void on_user_instruction(unsigned int, void *address)
{
	previous = (uintptr_t)address;
	fall_through = 0;
}

static void on_sample(unsigned int, void *)
{
	recorded = 0;
	sampling = true;
}

static void on_pause(unsigned int, void *)
{
	sampling = false;
	if (fflush(NULL))
		err(1, "lbr: cannot write the windows");
}

static void on_execute(struct qemu_plugin_insn *insn, execute_fn *callback,
		       uintptr_t data)
{
	qemu_plugin_register_vcpu_insn_exec_cb(
		insn, callback, QEMU_PLUGIN_CB_NO_REGS, (void *)data);
}

static bool is_marker(const struct qemu_plugin_insn *insn, uint32_t marker)
{
	uint8_t nop[7] = { 0x0f, 0x1f, 0x80 };

	memcpy(nop + 3, &marker, sizeof(marker));
	return qemu_plugin_insn_size(insn) == sizeof(nop) &&
	       !memcmp(qemu_plugin_insn_data(insn), nop, sizeof(nop));
}

static void translate(uint64_t, struct qemu_plugin_tb *tb)
{
	size_t length = qemu_plugin_tb_n_insns(tb);

	for (size_t i = 0; i < length; i++) {
		struct qemu_plugin_insn *insn = qemu_plugin_tb_get_insn(tb, i);
		uint64_t address = qemu_plugin_insn_vaddr(insn);
		uint64_t size = qemu_plugin_insn_size(insn);

		if (address >> 63)
			on_execute(insn, on_kernel_instruction,
				   (address & ~(UINT64_MAX << SIZE_SHIFT)) |
					   size << SIZE_SHIFT);
		else if (is_marker(insn, MARKER_SAMPLE))
			on_execute(insn, on_sample, 0);
		else if (is_marker(insn, MARKER_PAUSE))
			on_execute(insn, on_pause, 0);
		else if (i == 0 || i == length - 1)
			on_execute(insn, on_user_instruction, address);
	}
}

static bool configure(struct event *event, const char *argument)
{
	size_t length = strlen(event->name);
	int path = 0;

	if (strncmp(argument, event->name, length))
		return false;
	argument += length;
	sscanf(argument, "=%" SCNu64 ":%n", &event->period, &path);
	if (!path || !event->period)
		return false;
	event->out = fopen(argument + path, "wb");
	if (!event->out)
		err(1, "lbr: %s", argument + path);
	return true;
}

int qemu_plugin_install(uint64_t id, const struct qemu_info_t *, int argc,
			char **argv)
{
	for (int i = 0; i < argc; i++)
		if (!configure(&branches, argv[i]) &&
		    !configure(&instructions, argv[i]))
			errx(1, "lbr: bad argument %s", argv[i]);

	qemu_plugin_register_vcpu_tb_trans_cb(id, translate);
	return 0;
}
