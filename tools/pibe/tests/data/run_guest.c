// SPDX-License-Identifier: GPL-2.0
/*
 * Run a KVM guest that loops at a kernel address, and leaves the guest often.
 *
 * Usage: run_guest ADDRESS
 */
#include <err.h>
#include <fcntl.h>
#include <linux/kvm.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#define PAGE 4096
#define HUGE_PAGE (2 << 20)
#define PRESENT 0x01
#define HUGE 0x80
#define EXITS 300

/* 1: mov $40, %ecx; 2: nop; loop 2b; hlt; jmp 1b */
static const uint8_t loop[] = { 0xb9, 40,   0,	  0,	0,   0x90,
				0xe2, 0xfd, 0xf4, 0xeb, 0xf5 };

static int must(int result)
{
	if (result < 0)
		err(1, "KVM");
	return result;
}

/* The tables are in the first huge page, and every address leads to the second.
 */
static void map_everything(uint64_t *tables)
{
	const int entries = PAGE / sizeof(*tables);

	for (int i = 0; i < entries; i++) {
		tables[i] = PAGE | PRESENT;
		tables[entries + i] = 2 * PAGE | PRESENT;
		tables[2 * entries + i] = HUGE_PAGE | HUGE | PRESENT;
	}
}

static void enter_long_mode(int cpu)
{
	struct kvm_sregs state;

	must(ioctl(cpu, KVM_GET_SREGS, &state));
	state.cr0 = 0x80000001; /* PG, PE */
	state.cr4 = 0x20;	/* PAE */
	state.efer = 0x500;	/* LMA, LME */
	state.cs = (struct kvm_segment){
		.selector = 8, .type = 11, .present = 1, .s = 1, .l = 1
	};
	must(ioctl(cpu, KVM_SET_SREGS, &state));
}

int main(int, char **argv)
{
	uint8_t *memory = aligned_alloc(PAGE, 2 * HUGE_PAGE);
	struct kvm_userspace_memory_region region = {
		.memory_size = 2 * HUGE_PAGE,
		.userspace_addr = (uintptr_t)memory,
	};
	struct kvm_regs registers = { .rip = strtoull(argv[1], NULL, 16),
				      .rflags = 2 };
	int machine =
		must(ioctl(must(open("/dev/kvm", O_RDWR)), KVM_CREATE_VM, 0));
	int cpu = must(ioctl(machine, KVM_CREATE_VCPU, 0));
	struct kvm_run *run = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, cpu, 0);

	map_everything((uint64_t *)memory);
	memcpy(memory + HUGE_PAGE + registers.rip % HUGE_PAGE, loop,
	       sizeof(loop));
	must(ioctl(machine, KVM_SET_USER_MEMORY_REGION, &region));
	enter_long_mode(cpu);
	must(ioctl(cpu, KVM_SET_REGS, &registers));

	for (int i = 0; i < EXITS; i++) {
		must(ioctl(cpu, KVM_RUN, 0));
		if (run->exit_reason != KVM_EXIT_HLT)
			errx(1, "the guest left for reason %u",
			     run->exit_reason);
	}
	return 0;
}
