// SPDX-License-Identifier: GPL-2.0
/*
 * Choose the switches. Every likely target of a return or an indirect branch is
 * a candidate for an arm. The arms with most weight per byte are taken until
 * the size budget that the plugin has left is spent, and are written as the
 * plan.
 */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <linux/kernel.h>
#include <objtool/builtin.h>

#include "entries.h"
#include "learnable.h"
#include "switches.h"

#define MAX_TAIL_CALLS_IN_A_ROW	8
/* A weight below this could never be worth an arm, so the search stops there. */
#define MIN_WEIGHT		0.01
/*
 * The least share of its calls by which a function is taken to return. Its
 * weights are averages over all callers, so even one that seems always to end
 * in a tail call may return to some of them.
 */
#define MIN_RETURN_SHARE	0.05

/* One switch. Its sites are all the returns of one function, or one indirect branch. */
struct branch_switch {
	struct branch **sites;
	size_t nr_sites;
	/* The number of arms that were chosen, and the weight of the heaviest. */
	size_t nr_arms;
	double heaviest;
};

struct arm {
	struct branch_switch *sw;
	struct place target;
	double weight;
	unsigned int flags;
};

/* A function that one call may get to by tail calls. */
struct reached {
	struct function *function;
	double weight;
	unsigned int flags;
};

struct planner {
	struct call_graph graph;
	/* One for each function, then one for each branch. */
	struct branch_switch *switches;
	struct arm *arms;
	size_t nr_arms;
	size_t nr_entries, stub_bytes;
	/*
	 * The functions that the current call can reach, ordered by the number
	 * of tail calls on the way, and for each function its latest index in
	 * that array.
	 */
	struct reached *reached;
	size_t nr_reached, *last_reached;
};

static bool is_return_switch(const struct branch_switch *sw)
{
	return sw->sites[0]->op == OP_RETURN;
}

static void find_return_sites(struct planner *p, struct function *function)
{
	struct branch_switch *sw = &p->switches[function - p->graph.functions];
	struct branch *b;

	/* Do not guess where JumpSwitches can learn the real targets at run time. */
	if (p->graph.is_guessed && may_patch_live(function))
		return;

	for_each_branch_in(&p->graph, function, b) {
		if (b->op == OP_RETURN && b->way == WAY_THUNK && !b->replaceable)
			*append(sw->sites, sw->nr_sites) = b;
	}
}

/* Note that @weight of a call gets as far as @function, unless that is too little to matter. */
static void reach(struct planner *p, size_t level_start, struct function *function, double weight,
		  unsigned int flags)
{
	size_t *index = &p->last_reached[function - p->graph.functions];

	if (weight < MIN_WEIGHT || !function->switchable)
		return;

	/*
	 * Merge all paths of one length to this function, or the time would be
	 * exponential.
	 */
	if (*index < level_start || *index >= p->nr_reached || p->reached[*index].function != function) {
		*index = p->nr_reached;
		append(p->reached, p->nr_reached)->function = function;
	}
	p->reached[*index].weight += weight;
	p->reached[*index].flags |= flags | (function->saves_registers ? PIBE_ARM_ALL_REGISTERS : 0);
}

/* Pass weight on to the functions that @from jumps to. Returns the share that stays. */
static double follow_tail_calls(struct planner *p, size_t level_start, struct reached from)
{
	struct function *function = from.function;
	double entries = max(function->entries, function->inflow), returning = 1;

	for (size_t i = 0; i < function->nr_tail_calls; i++) {
		struct call *tail = &p->graph.calls[function->tail_calls[i]];
		double share = min(tail->weight / entries, 1.0);

		if (tail->callee != function)
			reach(p, level_start, tail->callee, from.weight * share, from.flags);
		/*
		 * The weights in assembly are guesses, so assume that it may
		 * always return.
		 */
		if (function->is_c)
			returning -= share;
	}
	return max(returning, MIN_RETURN_SHARE);
}

/*
 * Offer the return address of @call as an arm to every function that may return
 * there: the callee, and whatever that reaches by tail calls.
 */
static void add_return_arms(struct planner *p, const struct call *call)
{
	struct branch *b = call->branch;
	struct place target = { b->home.sec, b->home.offset + b->len };
	size_t next = 0;

	p->nr_reached = 0;
	reach(p, 0, call->callee, call->weight,
	      (call->all_registers ? PIBE_ARM_ALL_REGISTERS : 0) |
	      (b->replaceable ? PIBE_ARM_IF_CALLED : 0));

	for (int depth = 0; depth <= MAX_TAIL_CALLS_IN_A_ROW; depth++) {
		for (size_t level_end = p->nr_reached; next < level_end; next++) {
			struct reached at = p->reached[next];
			struct branch_switch *sw = &p->switches[at.function - p->graph.functions];
			double weight = at.weight * follow_tail_calls(p, level_end, at);

			if (sw->nr_sites)
				*append(p->arms, p->nr_arms) = (struct arm){ sw, target, weight, at.flags };
		}
	}
}

static void add_call_arm(struct planner *p, const struct call *call)
{
	size_t index = p->graph.nr_functions + (call->branch - p->graph.branches->all);
	struct branch_switch *sw = &p->switches[index];

	if (!sw->nr_sites)
		*append(sw->sites, sw->nr_sites) = call->branch;
	*append(p->arms, p->nr_arms) = (struct arm){ sw, function_start(call->callee), call->weight };
}

static int compare_targets(const void *a, const void *b)
{
	const struct arm *left = a, *right = b;

	if (left->sw != right->sw)
		return left->sw < right->sw ? -1 : 1;
	return compare_places(left->target, right->target);
}

static void merge_equal_arms(struct planner *p)
{
	size_t kept = 0;

	qsort(p->arms, p->nr_arms, sizeof(*p->arms), compare_targets);
	for (size_t i = 0; i < p->nr_arms; i++) {
		if (kept && !compare_targets(&p->arms[kept - 1], &p->arms[i])) {
			p->arms[kept - 1].weight += p->arms[i].weight;
			p->arms[kept - 1].flags |= p->arms[i].flags;
		} else {
			p->arms[kept++] = p->arms[i];
		}
	}
	p->nr_arms = kept;
}

static void find_arms(struct planner *p)
{
	for (size_t i = 0; i < p->graph.nr_functions; i++)
		find_return_sites(p, &p->graph.functions[i]);

	for (struct call *call = p->graph.calls; call < p->graph.calls + p->graph.nr_calls; call++) {
		struct branch *b = call->branch;

		if (b->op == OP_CALL)
			add_return_arms(p, call);
		if (b->way == WAY_THUNK && !b->replaceable && !call->all_registers &&
		    !call->callee->saves_registers)
			add_call_arm(p, call);
	}
	merge_equal_arms(p);
}

static size_t arm_size(const struct arm *arm)
{
	if (!is_return_switch(arm->sw))
		return PIBE_CALL_ARM_SIZE;
	return PIBE_RETURN_ARM_SIZE +
	       (arm->flags & PIBE_ARM_ALL_REGISTERS ? PIBE_ALL_REGISTERS_SIZE : 0);
}

static int descending(double a, double b)
{
	return (a < b) - (a > b);
}

static int compare_densities(const void *a, const void *b)
{
	const struct arm *left = a, *right = b;

	return descending(left->weight / arm_size(left), right->weight / arm_size(right)) ?:
	       compare_targets(a, b);
}

static size_t planned_bytes(size_t nr_entries, size_t stub_bytes)
{
	return nr_entries * sizeof(struct pibe_plan_entry) + stub_bytes;
}

static void choose_arms(struct planner *p)
{
	double budget = p->graph.stub_budget * p->graph.branches->text_bytes;
	size_t kept = 0;

	qsort(p->arms, p->nr_arms, sizeof(*p->arms), compare_densities);
	for (struct arm *arm = p->arms; arm < p->arms + p->nr_arms; arm++) {
		struct branch_switch *sw = arm->sw;
		size_t nr_entries = p->nr_entries + 1, stub_bytes = p->stub_bytes + arm_size(arm);

		if (!sw->nr_arms) {
			nr_entries += sw->nr_sites;
			stub_bytes += PIBE_STUB_END_SIZE;
		}
		if (sw->nr_arms + 1 >= PIBE_MIN_TREE_ARMS)
			stub_bytes += PIBE_TREE_SIZE *
				      (sw->nr_arms + 1 == PIBE_MIN_TREE_ARMS ? PIBE_MIN_TREE_ARMS : 1);
		if (sw->nr_arms == PIBE_MAX_ARMS || planned_bytes(nr_entries, stub_bytes) > budget)
			continue;

		p->nr_entries = nr_entries;
		p->stub_bytes = stub_bytes;
		sw->nr_arms++;
		sw->heaviest = max(sw->heaviest, arm->weight);
		p->arms[kept++] = *arm;
	}
	p->nr_arms = kept;
}

/* Hot stubs first, so that they share cache lines and pages. */
static int compare_for_layout(const void *a, const void *b)
{
	const struct arm *left = a, *right = b;

	return descending(left->sw->heaviest, right->sw->heaviest) ?: compare_targets(a, b);
}

static int write_plan(struct planner *p)
{
	struct elf *elf = p->graph.branches->elf;
	struct section *stubs = elf_create_section(elf, ".pibe_stubs", 1, p->stub_bytes);
	struct entries plan = {};

	if (!stubs)
		return -1;
	stubs->sh.sh_flags |= SHF_EXECINSTR;
	memset(stubs->data->d_buf, 0xcc, p->stub_bytes);

	qsort(p->arms, p->nr_arms, sizeof(*p->arms), compare_for_layout);
	for (struct arm *arm = p->arms; arm < p->arms + p->nr_arms; arm++) {
		struct branch_switch *sw = arm->sw;
		bool is_first = arm == p->arms || arm[-1].sw != sw;
		struct pibe_plan_entry entry = {
			.type = is_return_switch(sw) ? PIBE_PLAN_RETURN : PIBE_PLAN_CALL,
		};

		for (size_t i = 0; is_first && i < sw->nr_sites; i++) {
			entry.detail = sw->sites[i]->len;
			add_entry(&plan, sw->sites[i]->at, entry);
		}

		entry.type = PIBE_PLAN_ARM;
		entry.detail = arm->flags;
		entry.weight = 1 + (UINT16_MAX - 1) * (arm->weight / sw->heaviest);
		add_entry(&plan, arm->target, entry);
	}
	return write_entries(elf, ".pibe_switches", &plan);
}

static void print_stats(const struct planner *p)
{
	size_t returns = 0;

	for (size_t i = 0; i < p->nr_arms; i++)
		returns += is_return_switch(p->arms[i].sw);
	printf("return-arms\t%zu\n", returns);
	printf("call-arms\t%zu\n", p->nr_arms - returns);
	printf("switch-bytes\t%zu\n", planned_bytes(p->nr_entries, p->stub_bytes));
}

int plan_switches(const struct call_graph *graph)
{
	struct planner p = { .graph = *graph };

	p.switches = calloc(p.graph.nr_functions + graph->branches->count + 1, sizeof(*p.switches));
	p.last_reached = calloc(p.graph.nr_functions + 1, sizeof(*p.last_reached));
	if (!p.switches || !p.last_reached) {
		perror("calloc");
		return -1;
	}

	find_arms(&p);
	choose_arms(&p);
	if (opts.stats)
		print_stats(&p);
	return p.nr_arms ? write_plan(&p) : 0;
}
