/* SPDX-License-Identifier: GPL-2.0 */
/* The tables of kernel/pibe/tracing/tables.h, which RO_DATA() takes in. */
#ifndef _ASM_GENERIC_PIBE_LDS_H
#define _ASM_GENERIC_PIBE_LDS_H

#ifdef CONFIG_PIBE_GATES
#define PIBE_TABLE(name) BOUNDED_SECTION_BY(.pibe_table.name, _pibe_##name)

#define PIBE_TABLES							\
	.pibe_table : AT(ADDR(.pibe_table) - LOAD_OFFSET) ALIGN(4) {	\
		PIBE_TABLE(parts)					\
		PIBE_TABLE(gates)					\
		PIBE_TABLE(openers)					\
		PIBE_TABLE(calls)					\
	}
#else
#define PIBE_TABLES
#endif

#endif /* _ASM_GENERIC_PIBE_LDS_H */
