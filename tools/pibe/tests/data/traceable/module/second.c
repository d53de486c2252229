#define SALT 5
#include "traceable.h"

static noinline void twin(void)
{
	shared();
	sink += 10;
}

void second_entry(void)
{
	twin();
	barrier();
}
