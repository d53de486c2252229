// SPDX-License-Identifier: GPL-2.0
/*
 * One kernel thread for each place, named nap-PLACE. While the parameter
 * "asleep" is set, each sleeps at its place, and otherwise outside outer().
 * Livepatch's signals do not wake them.
 */

#include <linux/kthread.h>
#include <linux/module.h>
#include <linux/wait.h>

#include "naps.h"

static bool asleep;
static DECLARE_WAIT_QUEUE_HEAD(changes);

noinline void nap_if(enum place wanted, enum place here)
{
	if (wanted == here)
		wait_event_idle(changes, !READ_ONCE(asleep));
}

static int nap_thread(void *place)
{
	while (!kthread_should_stop()) {
		wait_event_idle(changes, READ_ONCE(asleep));

		outer((long)place);
	}
	return 0;
}

static int set_asleep(const char *value, const struct kernel_param *param)
{
	int error = param_set_bool(value, param);

	wake_up_all(&changes);
	return error;
}
module_param_call(asleep, set_asleep, param_get_bool, &asleep, 0600);

static int __init naps_init(void)
{
	/* If one thread were missing, the test would notice. */
	for (long place = 0; place < PLACES; place++)
		kthread_run(nap_thread, (void *)place, "nap-%ld", place);
	return 0;
}
module_init(naps_init);

MODULE_DESCRIPTION("Threads that sleep in and around inlined copies");
MODULE_LICENSE("GPL");
