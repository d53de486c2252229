#define SALT 2
#include "traceable.h"

static noinline void twin(void)
{
	sink += 2;
}

WITH_SLOW_PATH(split)

noinline void fs_entry(void)
{
	twin();
	in_header();
	split();
	barrier();
}

void outer(void)
{
	sink += 3;
	inner();
	sink += 4;
}

void empty(void)
{
}

void target(void)
{
	sink += 5;
}
