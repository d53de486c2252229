#define SALT 4
#include "traceable.h"

static noinline void twin(void)
{
	sink += 9;
}

void first_entry(void)
{
	twin();
	second_entry();
	barrier();
}
