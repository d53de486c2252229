// SPDX-License-Identifier: GPL-2.0
/* Choose the perf event that takes windows of branch records. */
#include <stdlib.h>
#include <string.h>

#include "collector.h"

/*
 * A window is as long as so many taken branches, so counting those favours no
 * code. AMD's BRS takes no other event, and no frequency in place of a period.
 */
#define AMD_TAKEN_BRANCHES		0xc4
#define INTEL_CORE_TAKEN_BRANCHES	0x20c4

#define CPUINFO		"/proc/cpuinfo"
#define PMU_NAME	"/sys/bus/event_source/devices/cpu/caps/pmu_name"
#define ITS_STATE	"/sys/devices/system/cpu/vulnerabilities/indirect_target_selection"

/* Reads up to the first empty line, which in cpuinfo ends the first CPU. */
static bool mentions(const char *path, const char *text)
{
	FILE *file = fopen(path, "re");
	bool found = false;
	char *line = NULL;
	size_t room = 0;

	if (!file)
		return false;
	while (!found && getline(&line, &room, file) > 1)
		found = strstr(line, text);
	free(line);
	fclose(file);
	return found;
}

/* Atom cores number the event in other ways. A hybrid has cpu_core and cpu_atom, and no cpu. */
static bool has_only_intel_big_cores(void)
{
	return mentions(PMU_NAME, "bridge") || mentions(PMU_NAME, "well") ||
	       mentions(PMU_NAME, "lake") || mentions(PMU_NAME, "rapids");
}

void branch_event_choose(struct perf_event_attr *attr)
{
	attr->sample_type = PERF_SAMPLE_BRANCH_STACK;
	attr->branch_sample_type = PERF_SAMPLE_BRANCH_ANY | PERF_SAMPLE_BRANCH_KERNEL;
	attr->exclude_user = true;
	attr->exclude_guest = true;

	/* A filter by privilege would discard the records of ITS's thunks. */
	if (mentions(ITS_STATE, "Aligned branch")) {
		attr->branch_sample_type |= PERF_SAMPLE_BRANCH_USER;
		attr->exclude_user = false;
	}

	/* LbrExtV2 has one filter, which goes to the last event that perf puts on the CPU. */
	attr->exclusive = mentions(CPUINFO, " amd_lbr_v2");

	attr->type = PERF_TYPE_RAW;
	if (mentions(CPUINFO, "AuthenticAMD")) {
		attr->config = AMD_TAKEN_BRANCHES;
	} else if (has_only_intel_big_cores()) {
		attr->config = INTEL_CORE_TAKEN_BRANCHES;
	} else {
		attr->type = PERF_TYPE_HARDWARE;
		attr->config = PERF_COUNT_HW_BRANCH_INSTRUCTIONS;
	}
}
