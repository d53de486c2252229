// SPDX-License-Identifier: GPL-2.0
/* A tracer for programs in user space, which opens gates as the kernel does. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define PAGE_SIZE	4096
#define JMP32		0xe9
#define INSN_SIZE	5
#define MAX_ATTACHED	8

extern struct row {
	int32_t from, to;
} __start_gates[], __stop_gates[], __start_openers[], __stop_openers[];

#define ADDRESS(offset) ((uint8_t *)&(offset) + (offset))

long pibe_gate_key;
/* The calls seen of each attached function, in the order of attaching. */
unsigned long calls_seen[MAX_ATTACHED];
static __attribute__((used)) uint8_t *after_entry[MAX_ATTACHED + 1];
static int nr_attached;

asm(".globl __fentry__\n"
    "__fentry__:\n"
    "	pushq %rax\n"
    "	pushq %rcx\n"
    "	movq 16(%rsp), %rax\n"
    "	movq $-8, %rcx\n"
    "1:	addq $8, %rcx\n"
    "	cmpq $0, after_entry(%rcx)\n"
    "	je 2f\n"
    "	cmpq %rax, after_entry(%rcx)\n"
    "	jne 1b\n"
    "	incq calls_seen(%rcx)\n"
    "2:	popq %rcx\n"
    "	popq %rax\n"
    "	ret");

static void open_gate(uint8_t *gate, uint8_t *real_call)
{
	uint8_t *page = gate - (uintptr_t)gate % PAGE_SIZE;
	int32_t distance = real_call - (gate + INSN_SIZE);

	if (mprotect(page, gate + INSN_SIZE - page, PROT_READ | PROT_WRITE | PROT_EXEC))
		abort();
	gate[0] = JMP32;
	memcpy(gate + 1, &distance, sizeof(distance));
}

void attach(void *function)
{
	if (nr_attached == MAX_ATTACHED)
		abort();
	after_entry[nr_attached++] = (uint8_t *)function + INSN_SIZE;

	for (struct row *opener = __start_openers; opener < __stop_openers; opener++) {
		if (ADDRESS(opener->to) != function)
			continue;
		for (struct row *gate = __start_gates; gate < __stop_gates; gate++) {
			if (ADDRESS(gate->from) == ADDRESS(opener->from))
				open_gate(ADDRESS(gate->from), ADDRESS(gate->to));
		}
	}
}
