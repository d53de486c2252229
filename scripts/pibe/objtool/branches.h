/* SPDX-License-Identifier: GPL-2.0 */
/* The calls, jumps and returns of an object file, on which the rest of --pibe works. */
#ifndef _OBJTOOL_PIBE_BRANCHES_H
#define _OBJTOOL_PIBE_BRANCHES_H

#include <objtool/elf.h>
#include <objtool/special.h>

#define RETURN_THUNK	"__x86_return_thunk"

/* A position in the file. @sec is NULL for something that is in another file. */
struct place {
	struct section *sec;
	unsigned long offset;
};

enum branch_op {
	OP_CALL,
	OP_JUMP,
	OP_CONDITIONAL_JUMP,
	OP_RETURN,
};

enum branch_way {
	WAY_DIRECT,
	WAY_BARE,
	WAY_THUNK,
};

/**
 * struct branch - a near call, jump or return, as its bytes have it
 * @at: where it stands in the file
 * @home: where it runs; not @at if it is part of an alternative
 * @len: its length in bytes
 * @op: what it does; a jump to the return thunk is an OP_RETURN
 * @way: whether its target is fixed and, if not, whether a thunk protects it
 * @reg: the register that holds the target of a thunked call or jump
 * @dest: where a direct branch leads; no section if that is in another file
 * @symbol: the symbol that its operand names, if any
 * @replaceable: an alternative may replace it, or it is part of one
 */
struct branch {
	struct place at, home;
	unsigned int len;
	enum branch_op op;
	enum branch_way way;
	int reg;
	struct place dest;
	struct symbol *symbol;
	bool replaceable;
};

/* Every branch of a file, in the order of compare_places() on @at. */
struct branches {
	struct elf *elf;
	struct branch *all;
	size_t count;
	unsigned long text_bytes;
};

#define for_each_branch(branches, b) \
	for (b = (branches)->all; b < (branches)->all + (branches)->count; b++)

int decode_branches(struct elf *elf, struct branches *branches);

/* The first branch at or after @place in its section, or NULL. */
struct branch *branch_from(const struct branches *branches, struct place place);
struct branch *next_branch(const struct branches *branches, struct branch *branch);

int compare_places(struct place a, struct place b);
struct place reloc_place(struct reloc *reloc);

/* How many elements of a sorted array lie before @place. */
size_t count_before(struct place place, const void *array, size_t count,
		    struct place (*place_of)(const void *array, size_t index));

/*
 * append() adds a zeroed element to an array, and returns a pointer to it. The
 * capacity follows from the count, so the array must not be allocated in
 * another way.
 */
void *grow_array(void *array, size_t count, size_t size);
#define append(array, count) \
	((array) = grow_array(array, count, sizeof(*(array))), &(array)[(count)++])

void report_error(struct place place, const char *message);

#endif /* _OBJTOOL_PIBE_BRANCHES_H */
