// SPDX-License-Identifier: GPL-2.0
/*
 * The benchmark runs inside the kernel, so its "user" memory is the kernel's
 * own. User-Mode Linux would walk page tables for each copy. These plain copies
 * replace that, since x86 just copies too.
 */
#include <linux/string.h>
#include <linux/uaccess.h>

unsigned long raw_copy_from_user(void *to, const void __user *from, unsigned long n)
{
	memcpy(to, (const void __force *)from, n);
	return 0;
}

unsigned long raw_copy_to_user(void __user *to, const void *from, unsigned long n)
{
	memcpy((void __force *)to, from, n);
	return 0;
}

unsigned long __clear_user(void __user *mem, unsigned long len)
{
	memset((void __force *)mem, 0, len);
	return 0;
}

long strncpy_from_user(char *dst, const char __user *src, long count)
{
	long len = strscpy(dst, (const char __force *)src, count);

	return len < 0 ? count : len;
}

long strnlen_user(const char __user *str, long len)
{
	return strnlen((const char __force *)str, len) + 1;
}
