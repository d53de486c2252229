// SPDX-License-Identifier: GPL-2.0
/* Keep a sampling event on every online CPU. */
#include <bpf/libbpf.h>
#include <err.h>
#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "collector.h"

#define RESCAN_MILLISECONDS	1000

struct cpu {
	int event;		/* negative while the CPU is offline */
	struct perf_event_mmap_page *ring;
	__u64 time_enabled;	/* at the last scan */
};

static struct sampling settings;
static struct cpu *cpus;
static int nr_cpus;

static int open_event(const struct sampling *sampling, int cpu)
{
	struct perf_event_attr attr = {
		.size = sizeof(attr),
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_CPU_CLOCK,
		.sample_period = sampling->period,
		.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED,
		.disabled = true,
		.exclude_user = true,
		/* The command gets the event from this process, and switches it on. */
		.inherit = sampling->only_command,
		.enable_on_exec = sampling->only_command,
	};

	if (sampling->source == SOURCE_BRANCHES) {
		branch_event_choose(&attr);
	} else if (sampling->program < 0) {
		attr.sample_type = PERF_SAMPLE_CALLCHAIN;
		attr.exclude_callchain_user = true;
	}
	return syscall(SYS_perf_event_open, &attr, sampling->only_command ? 0 : -1, cpu, -1,
		       PERF_FLAG_FD_CLOEXEC);
}

/* Returns 0 if this CPU can sample so, or a negative errno. */
int events_probe(const struct sampling *sampling)
{
	int event = open_event(sampling, sched_getcpu());

	return event < 0 ? -errno : close(event);
}

/* Returns false, with errno set, if the CPU has no event. */
static bool start_cpu(int number)
{
	struct cpu *cpu = &cpus[number];

	*cpu = (struct cpu){ .event = open_event(&settings, number) };
	if (cpu->event < 0)
		return false;
	if (settings.program < 0)
		cpu->ring = ring_map(cpu->event);
	else if (ioctl(cpu->event, PERF_EVENT_IOC_SET_BPF, settings.program))
		err(1, "cannot attach the BPF program");
	if (!settings.only_command && ioctl(cpu->event, PERF_EVENT_IOC_ENABLE, 0))
		err(1, "cannot start sampling on CPU %d", number);
	return true;
}

static void stop_cpu(struct cpu *cpu)
{
	if (cpu->event < 0)
		return;
	if (cpu->ring) {
		ring_drain(cpu->ring);
		ring_unmap(cpu->ring);
	}
	close(cpu->event);
	*cpu = (struct cpu){ .event = -1 };
}

void events_start(const struct sampling *sampling)
{
	settings = *sampling;
	nr_cpus = libbpf_num_possible_cpus();
	if (nr_cpus < 0)
		errx(1, "cannot tell how many CPUs there are; mount /sys");
	cpus = allocated(calloc(nr_cpus, sizeof(*cpus)));
	for (int number = 0; number < nr_cpus; number++) {
		if (!start_cpu(number) && errno != ENODEV)
			err(1, "cannot sample on CPU %d", number);
	}
}

/* An event stops for good when its CPU goes offline, and so does its clock. */
static bool is_alive(struct cpu *cpu)
{
	__u64 before = cpu->time_enabled, values[2];

	if (cpu->event < 0 || read(cpu->event, values, sizeof(values)) != sizeof(values))
		return false;
	cpu->time_enabled = values[1];
	return cpu->time_enabled != before;
}

/* Work that repeats could keep step with a steady period, and always be met at one place. */
static void vary_period(const struct cpu *cpu)
{
	__u64 spread = settings.period / 16;
	__u64 period = settings.period - spread + random() % (2 * spread);

	ioctl(cpu->event, PERF_EVENT_IOC_PERIOD, &period);
}

static void tend_each_second(void)
{
	static time_t last;
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	if (now.tv_sec == last)
		return;
	last = now.tv_sec;

	if (modules_scan())
		program_update_layout();
	for (int number = 0; number < nr_cpus; number++) {
		/* A task's events outlast their CPUs. */
		if (settings.only_command || is_alive(&cpus[number])) {
			vary_period(&cpus[number]);
		} else {
			stop_cpu(&cpus[number]);
			start_cpu(number);
		}
	}
}

/* Samples until there is a signal, and then returns true, or until @input is readable. */
bool events_wait(int signals, int input)
{
	struct pollfd polled[2 + nr_cpus];

	do {
		polled[0] = (struct pollfd){ signals, POLLIN, 0 };
		polled[1] = (struct pollfd){ input, POLLIN, 0 };
		for (int i = 0; i < nr_cpus; i++)
			polled[2 + i] = (struct pollfd){ cpus[i].ring ? cpus[i].event : -1, POLLIN, 0 };
		poll(polled, 2 + nr_cpus, RESCAN_MILLISECONDS);

		for (int i = 0; i < nr_cpus; i++) {
			if (cpus[i].ring)
				ring_drain(cpus[i].ring);
		}
		tend_each_second();
	} while (!polled[0].revents && !polled[1].revents);
	return polled[0].revents;
}

void events_stop(void)
{
	for (int i = 0; i < nr_cpus; i++) {
		if (cpus[i].event >= 0)
			ioctl(cpus[i].event, PERF_EVENT_IOC_DISABLE, 0);
	}
	for (int i = 0; i < nr_cpus; i++)
		stop_cpu(&cpus[i]);
}
