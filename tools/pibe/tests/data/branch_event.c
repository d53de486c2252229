// SPDX-License-Identifier: GPL-2.0
/* Print the event that the collector chooses, in the words of "perf record
 * -vv". */
#include "collector.h"

int main(void)
{
	struct perf_event_attr attr = {};

	branch_event_choose(&attr);
	printf("perf_event_attr:\n  type %u\n  config %#llx\n", attr.type,
	       attr.config);
	printf("  branch_sample_type %s%s%s\n",
	       attr.branch_sample_type & PERF_SAMPLE_BRANCH_USER ? "USER|" : "",
	       attr.branch_sample_type & PERF_SAMPLE_BRANCH_KERNEL ? "KERNEL|"
								   : "",
	       attr.branch_sample_type & PERF_SAMPLE_BRANCH_ANY ? "ANY" : "");
	printf("%s%s%s", attr.exclude_user ? "  exclude_user 1\n" : "",
	       attr.exclude_guest ? "  exclude_guest 1\n" : "",
	       attr.exclusive ? "  exclusive 1\n" : "");
	return 0;
}
