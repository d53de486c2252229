// SPDX-License-Identifier: GPL-2.0
/* Tell the profiler when a module's code comes and goes. */

#include <linux/init.h>
#include <linux/limits.h>
#include <linux/module.h>
#include <linux/notifier.h>

#include "profile.h"

static int pibe_module_notify(struct notifier_block *block, unsigned long state, void *data)
{
	struct module *mod = data;
	const struct pibe_unit *unit;

	switch (state) {
	case MODULE_STATE_COMING:
		/* The loader drops data symbols once the module is live, so look now. */
		unit = (const void *)find_kallsyms_symbol_value(mod, "__pibe_unit");
		/* A failed load is better than a profile with a silent hole. */
		return notifier_from_errno(pibe_profile_add_module(mod, unit));
	case MODULE_STATE_LIVE:
		pibe_profile_remove_init(mod);
		break;
	case MODULE_STATE_GOING:
		pibe_profile_remove_module(mod);
		break;
	}
	return NOTIFY_OK;
}

static struct notifier_block pibe_module_notifier = {
	.notifier_call = pibe_module_notify,
	/* Last, since other notifiers, such as KUnit's, run the module's code. */
	.priority = INT_MIN,
};

static int __init pibe_module_init(void)
{
	return register_module_notifier(&pibe_module_notifier);
}
early_initcall(pibe_module_init);
