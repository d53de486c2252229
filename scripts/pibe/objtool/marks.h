/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The call graph of the machine code, weighted by how often each call runs. The
 * weights come from the marks that the LLVM plugin leaves; see mark_format.h.
 */
#ifndef _OBJTOOL_PIBE_MARKS_H
#define _OBJTOOL_PIBE_MARKS_H

#include "branches.h"
#include "mark_format.h"

/**
 * struct function - code whose returns could share a switch
 * @symbol: its extent
 * @entries: how often it is entered; 0 for assembly
 * @is_c: the compiler made it
 * @switchable: switchable.h allows a switch
 * @saves_registers: its callers keep values in registers that C may overwrite
 * @left_alone: no switch is to be planned in it, or to lead to it
 * @tail_calls: indices in &call_graph.calls of its jumps to other functions
 * @nr_tail_calls: their number
 * @inflow: the weight of the calls and jumps that lead here
 */
struct function {
	struct symbol *symbol;
	double entries;
	bool is_c, switchable, saves_registers, left_alone;
	size_t *tail_calls;
	size_t nr_tail_calls;
	double inflow;
};

/* @branch, a call or a jump, enters @callee. Inline assembly may keep any register live. */
struct call {
	struct branch *branch;
	struct function *callee;
	double weight;
	bool all_registers;
};

struct call_graph {
	const struct branches *branches;
	struct function *functions;
	size_t nr_functions;
	struct call *calls;
	size_t nr_calls;
	double stub_budget;
	/* The file has no marks, and every direct call is taken to be as likely as another. */
	bool is_guessed;
};

static inline struct place function_start(const struct function *function)
{
	return (struct place){ function->symbol->sec, function->symbol->offset };
}

#define for_each_branch_in(graph, function, b)						\
	for (b = branch_from((graph)->branches, function_start(function));		\
	     b && b->at.offset < (function)->symbol->offset + (function)->symbol->len;	\
	     b = next_branch((graph)->branches, b))

/* Returns false if there is nothing to switch: no marks, and no --jumpswitch. */
bool read_call_graph(const struct branches *branches, struct call_graph *graph);

#endif /* _OBJTOOL_PIBE_MARKS_H */
