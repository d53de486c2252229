/* A kernel with tracing: its inlined copies have gates, and its static functions share names. */

#define noinline __attribute__((noinline))
/* Keeps the call before it from becoming a jump. */
#define barrier() __asm__ volatile("" : : : "memory")

extern volatile long sink;
extern void (*hook)(void);

void fs_entry(void), mm_entry(void), outer(void), inner(void), empty(void), target(void);
void shared(void), rare(long n), first_entry(void), second_entry(void);

/* Each file has a copy of its own. */
static noinline __attribute__((unused)) void in_header(void)
{
	sink += SALT;
}

/* It has a path that is rare, and large enough to be split off. */
#define WITH_SLOW_PATH(name)							\
	static void name(void)							\
	{									\
		if (sink == SALT) {						\
			rare(sink), rare(sink), rare(sink), rare(sink);		\
			rare(sink), rare(sink), rare(sink), rare(sink);		\
			rare(sink), rare(sink), rare(sink), rare(sink);		\
		}								\
		shared();							\
		barrier();							\
	}
