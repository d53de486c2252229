/* SPDX-License-Identifier: GPL-2.0 */
/* The bounds of the tables that tracer.c reads, as the kernel's linker script gives them. */
SECTIONS {
	.pibe_table : {
		__start_gates = .;
		*(.pibe_table.gates)
		__stop_gates = .;
		__start_openers = .;
		*(.pibe_table.openers)
		__stop_openers = .;
	}
} INSERT AFTER .rodata;
