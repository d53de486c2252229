// SPDX-License-Identifier: GPL-2.0
/* Choose the perf event whose overflows trigger the samples, for each kind of CPU. */

#include <linux/perf_event.h>
#include <linux/pibe_sampler.h>
#include <asm/cpu_device_id.h>
#include <asm/cpufeature.h>
#include <asm/intel-family.h>

/* BR_INST_RETIRED.NEAR_TAKEN */
#define INTEL_TAKEN_BRANCHES	0x20c4
/* ex_ret_brn_tkn, the only event that BRS accepts */
#define AMD_TAKEN_BRANCHES	0xc4

/*
 * The CPUs that have INTEL_TAKEN_BRANCHES. Atom cores, and so the hybrid CPUs
 * too, encode that event differently.
 */
static const struct x86_cpu_id counts_taken_branches[] = {
	X86_MATCH_VFM(INTEL_SANDYBRIDGE, NULL),
	X86_MATCH_VFM(INTEL_SANDYBRIDGE_X, NULL),
	X86_MATCH_VFM(INTEL_IVYBRIDGE, NULL),
	X86_MATCH_VFM(INTEL_IVYBRIDGE_X, NULL),
	X86_MATCH_VFM(INTEL_HASWELL, NULL),
	X86_MATCH_VFM(INTEL_HASWELL_G, NULL),
	X86_MATCH_VFM(INTEL_HASWELL_L, NULL),
	X86_MATCH_VFM(INTEL_HASWELL_X, NULL),
	X86_MATCH_VFM(INTEL_BROADWELL, NULL),
	X86_MATCH_VFM(INTEL_BROADWELL_D, NULL),
	X86_MATCH_VFM(INTEL_BROADWELL_G, NULL),
	X86_MATCH_VFM(INTEL_BROADWELL_X, NULL),
	X86_MATCH_VFM(INTEL_SKYLAKE, NULL),
	X86_MATCH_VFM(INTEL_SKYLAKE_L, NULL),
	X86_MATCH_VFM(INTEL_SKYLAKE_X, NULL),
	X86_MATCH_VFM(INTEL_KABYLAKE, NULL),
	X86_MATCH_VFM(INTEL_KABYLAKE_L, NULL),
	X86_MATCH_VFM(INTEL_COMETLAKE, NULL),
	X86_MATCH_VFM(INTEL_COMETLAKE_L, NULL),
	X86_MATCH_VFM(INTEL_ICELAKE, NULL),
	X86_MATCH_VFM(INTEL_ICELAKE_D, NULL),
	X86_MATCH_VFM(INTEL_ICELAKE_L, NULL),
	X86_MATCH_VFM(INTEL_ICELAKE_X, NULL),
	X86_MATCH_VFM(INTEL_ROCKETLAKE, NULL),
	X86_MATCH_VFM(INTEL_TIGERLAKE, NULL),
	X86_MATCH_VFM(INTEL_TIGERLAKE_L, NULL),
	X86_MATCH_VFM(INTEL_SAPPHIRERAPIDS_X, NULL),
	X86_MATCH_VFM(INTEL_EMERALDRAPIDS_X, NULL),
	X86_MATCH_VFM(INTEL_GRANITERAPIDS_D, NULL),
	X86_MATCH_VFM(INTEL_GRANITERAPIDS_X, NULL),
	{}
};

/*
 * Counting taken branches gives each of them the same chance to be in a window.
 * Counting all branches favours code that takes few, but every CPU can do it.
 */
const char *pibe_arch_choose_event(struct perf_event_attr *attr)
{
	/*
	 * To filter by privilege, perf decodes the source of each record. It
	 * discards the records in ITS's thunks, because it does not recognise
	 * those pages as code. So ask for no filter; the sampler ignores user
	 * addresses itself.
	 */
	if (cpu_feature_enabled(X86_FEATURE_INDIRECT_THUNK_ITS)) {
		attr->branch_sample_type |= PERF_SAMPLE_BRANCH_USER;
		attr->exclude_user = 0;
	}

	/*
	 * AMD's LbrExtV2 has a single branch filter, which perf sets for
	 * whichever event it scheduled last. No event is scheduled after an
	 * exclusive one, so that keeps our filter in force.
	 */
	attr->exclusive = boot_cpu_has(X86_FEATURE_AMD_LBR_V2);

	if (boot_cpu_has(X86_FEATURE_BRS) || boot_cpu_has(X86_FEATURE_AMD_LBR_V2)) {
		attr->config = AMD_TAKEN_BRANCHES;
	} else if (x86_match_cpu(counts_taken_branches)) {
		attr->config = INTEL_TAKEN_BRANCHES;
	} else {
		attr->type = PERF_TYPE_HARDWARE;
		attr->config = PERF_COUNT_HW_BRANCH_INSTRUCTIONS;
		return "branches";
	}
	attr->type = PERF_TYPE_RAW;
	return "taken branches";
}

const char *pibe_arch_why_no_records(void)
{
	if (boot_cpu_has(X86_FEATURE_BRS) && !IS_ENABLED(CONFIG_PERF_EVENTS_AMD_BRS))
		return "this CPU's branch records (BRS) need CONFIG_PERF_EVENTS_AMD_BRS";
	if (boot_cpu_has(X86_FEATURE_HYPERVISOR))
		return "the hypervisor gives this guest no branch records (LBR)";
	return "this CPU has no branch records (LBR, LbrExtV2 or BRS) that perf can use";
}
