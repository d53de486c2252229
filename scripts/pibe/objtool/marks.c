// SPDX-License-Identifier: GPL-2.0
/*
 * Build the weighted call graph. The plugin's marks give the weights, and each
 * is matched here with the call that the backend made of it. Without marks, the
 * weights are guessed.
 *
 * The matching need not be exact. A mark that finds the wrong call, or none,
 * costs only speed, because a switch jumps nowhere but to the address that the
 * branch was about to take anyway.
 */
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include <linux/kernel.h>
#include <objtool/builtin.h>

#include "learnable.h"
#include "marks.h"

/* How many branches the backend may put between a mark and its call. */
#define MAX_DETOUR 8

/* The most padding that the compiler puts before a function. */
#define MAX_PADDING 64
/*
 * For a file without marks: the room for switches, as a fraction of the text,
 * and the weight of a call from code that cannot be patched live. Other calls
 * weigh 1.
 */
#define GUESSED_STUB_BUDGET	0.1
#define ENTRY_CALL_WEIGHT	100

enum listing { NEVER, ASSEMBLY, LIKE_C };

static const struct {
	const char *pattern;
	enum listing listing;
} listed[] = {
#define NEVER_SWITCH(pattern) { pattern, NEVER },
#define SWITCH_ASSEMBLY(pattern) { pattern, ASSEMBLY },
#define SWITCH_LIKE_C(pattern) { pattern, LIKE_C },
#include "switchable.h"
};

static bool is_listed(const char *name, enum listing listing)
{
	for (size_t i = 0; i < ARRAY_SIZE(listed); i++) {
		if (listed[i].listing == listing && !fnmatch(listed[i].pattern, name, 0))
			return true;
	}
	return false;
}

static bool is_transient(const struct section *sec)
{
	return !fnmatch(".init.*", sec->name, 0) || !fnmatch(".exit.*", sec->name, 0) ||
	       !fnmatch(".altinstr_*", sec->name, 0);
}

static int compare_functions(const void *a, const void *b)
{
	return compare_places(function_start(a), function_start(b));
}

static int compare_to_extent(const void *key, const void *element)
{
	const struct function *function = element;
	struct place place = *(const struct place *)key, start = function_start(function);

	if (place.sec == start.sec && place.offset - start.offset < function->symbol->len)
		return 0;
	return compare_places(place, start);
}

static struct function *function_containing(struct call_graph *graph, struct place place)
{
	return place.sec ? bsearch(&place, graph->functions, graph->nr_functions,
				   sizeof(*graph->functions), compare_to_extent) : NULL;
}

static struct function *function_at(struct call_graph *graph, struct place place)
{
	struct function *function = function_containing(graph, place);

	return function && function->symbol->offset == place.offset ? function : NULL;
}

/*
 * List the functions, except those in init, exit and replacement text. A
 * function that has several symbols is listed once.
 */
static void find_functions(struct call_graph *graph)
{
	struct section *sec;
	struct symbol *sym;

	list_for_each_entry(sec, &graph->branches->elf->sections, list) {
		struct function *last = NULL;

		if (!(sec->sh.sh_flags & SHF_EXECINSTR) || is_transient(sec))
			continue;

		sec_for_each_sym(sec, sym) {
			if (!sym->len || sym->type == STT_SECTION)
				continue;
			if (!last || sym->offset >= last->symbol->offset + last->symbol->len) {
				last = append(graph->functions, graph->nr_functions);
				last->symbol = sym;
			}
			if (sym->offset != last->symbol->offset)
				continue;
			last->saves_registers |= is_listed(sym->name, ASSEMBLY);
			last->switchable |= last->saves_registers || is_listed(sym->name, LIKE_C);
		}
	}
	qsort(graph->functions, graph->nr_functions, sizeof(*graph->functions), compare_functions);
}

static void add_call(struct call_graph *graph, struct branch *branch, struct place target,
		     double weight, bool all_registers)
{
	struct function *caller = function_containing(graph, branch->home);
	struct function *callee = function_at(graph, target);

	if (!caller || !callee || weight <= 0 || caller->left_alone || callee->left_alone)
		return;

	if (branch->op != OP_CALL)
		*append(caller->tail_calls, caller->nr_tail_calls) = graph->nr_calls;
	*append(graph->calls, graph->nr_calls) =
		(struct call){ branch, callee, weight, all_registers };
	callee->inflow += weight;
}

static struct branch *find_marked_call(struct call_graph *graph, struct place place)
{
	struct function *caller = function_containing(graph, place);
	struct branch *b = caller ? branch_from(graph->branches, place) : NULL;

	for (int step = 0; b && step < MAX_DETOUR; step++) {
		if (b->op == OP_RETURN || function_containing(graph, b->at) != caller)
			break;
		if (b->op == OP_CALL || b->way != WAY_DIRECT ||
		    function_containing(graph, b->dest) != caller)
			return b;
		b = b->op == OP_JUMP ? branch_from(graph->branches, b->dest) :
				       next_branch(graph->branches, b);
	}
	return NULL;
}

/* The direct calls that belong to alternatives, sorted by where they would run. */
struct alternative_calls {
	struct branch **all;
	size_t count;
};

static int compare_homes(const void *a, const void *b)
{
	const struct branch *left = *(struct branch *const *)a, *right = *(struct branch *const *)b;

	return compare_places(left->home, right->home) ?: compare_places(left->at, right->at);
}

static struct alternative_calls find_alternative_calls(const struct branches *branches)
{
	struct alternative_calls calls = {};
	struct branch *b;

	for_each_branch(branches, b) {
		if (b->replaceable && b->op == OP_CALL && b->way == WAY_DIRECT)
			*append(calls.all, calls.count) = b;
	}
	qsort(calls.all, calls.count, sizeof(*calls.all), compare_homes);
	return calls;
}

static struct place home_of(const void *all, size_t index)
{
	return ((struct branch *const *)all)[index]->home;
}

/* Inline assembly may call one of several functions, depending on the CPU. */
static bool add_alternative_calls(struct call_graph *graph, const struct alternative_calls *calls,
				  struct place place, double weight)
{
	struct branch *limit = branch_from(graph->branches, place);
	size_t first = count_before(place, calls->all, calls->count, home_of), next;

	while (limit && limit->replaceable)
		limit = next_branch(graph->branches, limit);

	for (next = first; limit && next < calls->count; next++) {
		struct branch *b = calls->all[next];

		if (compare_places(b->home, limit->at) >= 0 ||
		    compare_places(b->home, calls->all[first]->home))
			break;
		add_call(graph, b, b->dest, weight, true);
	}
	return next > first;
}

static struct place read_address(const struct call_graph *graph, struct section *sec,
				 const u64 *field)
{
	unsigned long offset = (const char *)field - (const char *)sec->data->d_buf;
	struct reloc *reloc = find_reloc_by_dest(graph->branches->elf, sec, offset);

	return reloc ? reloc_place(reloc) : (struct place){};
}

/* <asm/pibe_conventions.h> starts such a function with a NOP, after any ENDBR. */
static bool has_own_convention(const struct symbol *symbol)
{
	static const unsigned char endbr[] = { 0xf3, 0x0f, 0x1e, 0xfa }, nop = 0x90;
	const unsigned char *code = symbol->sec->data->d_buf + symbol->offset;

	if (symbol->len > sizeof(endbr) && !memcmp(code, endbr, sizeof(endbr)))
		code += sizeof(endbr);
	return *code == nop;
}

static void note_c_function(struct function *function)
{
	function->is_c = true;
	function->saves_registers = has_own_convention(function->symbol);
	function->switchable = !is_listed(function->symbol->name, NEVER);
}

static struct place start_of(const void *functions, size_t index)
{
	return function_start((const struct function *)functions + index);
}

/* With CONFIG_CALL_PADDING the compiler lists the padding before each function that it makes. */
static void find_c_functions(struct call_graph *graph)
{
	struct section *sec;
	struct reloc *reloc;

	list_for_each_entry(sec, &graph->branches->elf->sections, list) {
		if (strcmp(sec->name, ".rela__patchable_function_entries"))
			continue;

		for_each_reloc(sec, reloc) {
			struct place padding = reloc_place(reloc);
			struct place past = { padding.sec, padding.offset + 1 };
			struct function *next;

			if (!padding.sec)
				continue;
			next = graph->functions +
			       count_before(past, graph->functions, graph->nr_functions, start_of);
			if (next < graph->functions + graph->nr_functions &&
			    next->symbol->sec == padding.sec &&
			    next->symbol->offset <= padding.offset + MAX_PADDING)
				note_c_function(next);
		}
	}
}

static void read_function_mark(struct call_graph *graph, const struct mark *mark,
			       struct place target)
{
	struct function *function = function_at(graph, target);

	if (!function)
		return;
	if (mark->kind == MARK_LEFT_ALONE) {
		function->left_alone = true;
		return;
	}
	note_c_function(function);
	function->saves_registers = mark->kind == MARK_REGISTER_SAVING_FUNCTION;
	function->entries = mark->weight;
}

static void read_call_mark(struct call_graph *graph, const struct alternative_calls *alternatives,
			   const struct mark *mark, struct place place, struct place target)
{
	struct branch *b;

	if (mark->kind == MARK_ASM && add_alternative_calls(graph, alternatives, place, mark->weight))
		return;

	b = find_marked_call(graph, place);
	if (!b)
		return;
	/* The backend may have expanded the memcpy() inline; then @b is a later call. */
	if (mark->kind == MARK_BUILTIN && !(b->symbol && !strncmp(b->symbol->name, "mem", 3)))
		return;
	add_call(graph, b, target.sec ? target : b->dest, mark->weight, mark->kind == MARK_ASM);
}

/*
 * Assembly has no marks. It is taken to run as often as the hottest C function
 * that it calls, and to make all its calls and tail calls each time.
 */
static void add_assembly_calls(struct call_graph *graph)
{
	struct function *caller, *callee;
	struct branch *b;

	for (int pass = 0; pass < 2; pass++) {
		for_each_branch(graph->branches, b) {
			caller = function_containing(graph, b->home);
			if (b->way != WAY_DIRECT || !caller || caller->is_c)
				continue;
			callee = function_at(graph, b->dest);
			if (!callee || callee == caller)
				continue;

			if (pass == 0 && callee->is_c && b->op == OP_CALL)
				caller->entries = max(caller->entries, callee->entries - callee->inflow);
			else if (pass == 1)
				add_call(graph, b, b->dest, max(caller->entries, caller->inflow), false);
		}
	}
}

static void read_marks(struct call_graph *graph, struct section *sec)
{
	struct alternative_calls alternatives = find_alternative_calls(graph->branches);
	const struct mark *mark = sec->data->d_buf, *end = mark + sec->sh.sh_size / sizeof(*mark);

	for (; mark < end; mark++) {
		struct place place = read_address(graph, sec, &mark->place);
		struct place target = read_address(graph, sec, &mark->target);

		if (mark->kind == MARK_STUB_BUDGET)
			graph->stub_budget = mark->weight;
		else if (mark->kind >= MARK_C_FUNCTION)
			read_function_mark(graph, mark, target);
		else if (place.sec)
			read_call_mark(graph, &alternatives, mark, place, target);
	}
	add_assembly_calls(graph);
	free(alternatives.all);
}

static void guess_calls(struct call_graph *graph)
{
	struct function *caller;
	struct branch *b;

	graph->is_guessed = true;
	graph->stub_budget = GUESSED_STUB_BUDGET;
	for_each_branch(graph->branches, b) {
		caller = function_containing(graph, b->home);
		if (b->way == WAY_DIRECT && caller &&
		    (b->op == OP_CALL || function_containing(graph, b->dest) != caller))
			add_call(graph, b, b->dest, may_patch_live(caller) ? 1 : ENTRY_CALL_WEIGHT,
				 b->replaceable);
	}
}

bool read_call_graph(const struct branches *branches, struct call_graph *graph)
{
	struct section *marks = find_section_by_name(branches->elf, MARKS_SECTION);

	if (!marks && !opts.jumpswitch)
		return false;

	*graph = (struct call_graph){ .branches = branches };
	find_functions(graph);
	if (opts.jumpswitch)
		find_c_functions(graph);
	if (marks)
		read_marks(graph, marks);
	else
		guess_calls(graph);
	return true;
}
