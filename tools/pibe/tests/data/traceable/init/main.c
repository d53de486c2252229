#define SALT 1
#include "traceable.h"

const char linux_banner[] = "Linux version 6.12.0-traceable (nobody@nowhere)";
volatile long sink, pibe_gate_key;
void (*hook)(void) = target;

void start_kernel(void)
{
	outer();
	empty();
	hook();
	fs_entry();
	mm_entry();
	barrier();
}

void seldom(void)
{
	outer();
	barrier();
}
