// SPDX-License-Identifier: GPL-2.0
/* Who may open the files in /sys/kernel/debug/pibe/, and what the control files accept. */

#include <linux/capability.h>
#include <linux/security.h>
#include <linux/uaccess.h>

#include "access.h"

int pibe_may_open(void)
{
	if (!capable(CAP_SYS_ADMIN))
		return -EPERM;

	/* debugfs does not apply lockdown to read-only files, so check it here. */
	return security_locked_down(LOCKDOWN_DEBUGFS);
}

int pibe_control_open(struct inode *inode, struct file *file)
{
	return pibe_may_open();
}

/* This is stricter than kstrtobool(), which would also accept "10" and "1x". */
int pibe_parse_bit(const char __user *from, size_t len)
{
	char text[2] = { 0, '\n' };

	if (len > sizeof(text))
		return -EINVAL;
	if (copy_from_user(text, from, len))
		return -EFAULT;
	if ((text[0] != '0' && text[0] != '1') || text[1] != '\n')
		return -EINVAL;
	return text[0] - '0';
}
