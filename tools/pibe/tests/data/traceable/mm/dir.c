#define SALT 3
#include "traceable.h"

static noinline void twin(void)
{
	shared();
	sink += 6;
}

WITH_SLOW_PATH(split)

noinline void mm_entry(void)
{
	twin();
	in_header();
	split();
	barrier();
}

void inner(void)
{
	shared();
	sink += 7;
}

noinline void shared(void)
{
	sink += 8;
}

noinline void rare(long n)
{
	sink += n;
}
