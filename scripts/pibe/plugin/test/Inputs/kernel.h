/* SPDX-License-Identifier: GPL-2.0 */
/* The kernel's annotations, as far as the plugin can see them. */

#define noinline	__attribute__((noinline))
#define notrace		__attribute__((no_instrument_function))
#define __always_inline	inline __attribute__((always_inline))
#define __naked		__attribute__((naked))
#define __section(name)	__attribute__((section(name)))
#define __used		__attribute__((used))
#define __weak		__attribute__((weak))

#define __init		__section(".init.text")
#define __exit		__section(".exit.text")
#define __sched		__section(".sched.text")
#define __lockfunc	noinline __section(".spinlock.text")
#define noinstr		noinline notrace __section(".noinstr.text") \
			__attribute__((no_profile_instrument_function))

/* Work that the optimiser can neither drop nor merge. */
extern volatile long sink;
#define TIMES_10(code)	code; code; code; code; code; code; code; code; code; code
#define WORK_10		TIMES_10(sink++)
#define WORK_100	TIMES_10(WORK_10)
