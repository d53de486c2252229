// SPDX-License-Identifier: GPL-2.0
/*
 * The status text: which defences are on, which profile this kernel was built
 * from, and the state of each part of PIBE. It goes to the boot log and to
 * debugfs.
 */

#include <linux/init.h>
#include <linux/pibe.h>
#include <linux/printk.h>
#include <linux/seq_buf.h>
#include <linux/slab.h>

#ifdef CONFIG_PIBE_OPTIMIZE
#include <generated/pibe-profile.h>
#endif

#include "counters/profile.h"
#include "jumpswitch/learner.h"
#include "sampler/sampler.h"
#include "status.h"

static void describe_build(struct seq_buf *out)
{
#ifdef CONFIG_PIBE_OPTIMIZE
	/*
	 * This is an array because lld orders string literals by their content.
	 * As a literal, each new hash would move all the other strings in the
	 * image.
	 */
	static const char hash[] = PIBE_PROFILE_SHA256;

	seq_buf_printf(out, "profile: %s sha256:%s (kernel %s, source %s)\n",
		       PIBE_PROFILE_NAME, hash, PIBE_PROFILE_KERNEL, PIBE_PROFILE_SOURCE);
	seq_buf_printf(out, "policy: %s\n",
		       IS_ENABLED(CONFIG_PIBE_POLICY_PAPER) ?
		       "paper (unguarded, for comparison only)" : "guarded");
#else
	seq_buf_puts(out, "profile: none\npolicy: none\n");
#endif
}

void pibe_describe(struct seq_buf *out)
{
	pibe_describe_defences(out);
	if (IS_ENABLED(CONFIG_PIBE_JUMPSWITCH))
		pibe_learner_describe(out);
	describe_build(out);
	if (IS_ENABLED(CONFIG_PIBE_PROFILE_COUNTERS))
		pibe_profile_describe(out);
	else
		seq_buf_puts(out, "counters: none\n");
	if (IS_ENABLED(CONFIG_PIBE_PROFILE_SAMPLER))
		pibe_sampler_describe(out);
	else
		seq_buf_puts(out, "sampler: none\n");
}

static int __init pibe_log_status(void)
{
	char *text __free(kfree) = kmalloc(PAGE_SIZE, GFP_KERNEL);
	struct seq_buf out;

	if (!text)
		return -ENOMEM;

	seq_buf_init(&out, text, PAGE_SIZE);
	pibe_describe(&out);
	seq_buf_do_printk(&out, KERN_INFO "pibe: ");
	return 0;
}
late_initcall(pibe_log_status);
