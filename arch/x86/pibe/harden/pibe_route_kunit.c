// SPDX-License-Identifier: GPL-2.0
/* Test the route of a return, for every choice of defences on every kind of CPU. */

#include <kunit/test.h>
#include <linux/module.h>

#include "harden.h"

#define NEVER		PIBE_ENTER_NEVER
#define FENCE		PIBE_ENTER_FENCE
#define RETPOLINE	PIBE_ENTER_RETPOLINE

static const struct route_case {
	enum pibe_stock_thunk stock;
	bool return_retpoline, lvi;
	enum pibe_entry site, private;
	bool exit_to_stock, may_switch;
} route_cases[] = {
	{ PIBE_STOCK_NONE,	 false, false, NEVER,	  NEVER,     false, false },
	{ PIBE_STOCK_NONE,	 false, true,  FENCE,	  NEVER,     false, false },
	{ PIBE_STOCK_NONE,	 true,	false, RETPOLINE, NEVER,     false, true },
	{ PIBE_STOCK_NONE,	 true,	true,  RETPOLINE, NEVER,     false, true },

	/* The indirect thunks leave by PIBE's exit, even if no return enters its thunk. */
	{ PIBE_STOCK_PLACED_RET, false, false, NEVER,	  NEVER,     true,  false },
	{ PIBE_STOCK_PLACED_RET, false, true,  FENCE,	  NEVER,     true,  false },
	{ PIBE_STOCK_PLACED_RET, true,	false, RETPOLINE, NEVER,     true,  true },
	{ PIBE_STOCK_PLACED_RET, true,	true,  RETPOLINE, NEVER,     true,  true },

	/* Safe-RET is a return retpoline, so it lacks only the fence. */
	{ PIBE_STOCK_SAFE_RET,	 false, false, NEVER,	  NEVER,     true,  true },
	{ PIBE_STOCK_SAFE_RET,	 false, true,  FENCE,	  NEVER,     true,  true },
	{ PIBE_STOCK_SAFE_RET,	 true,	false, NEVER,	  NEVER,     true,  true },
	{ PIBE_STOCK_SAFE_RET,	 true,	true,  FENCE,	  NEVER,     true,  true },

	/* The stock thunk runs first, so an exit to it would loop. */
	{ PIBE_STOCK_CALL_DEPTH, false, false, NEVER,	  NEVER,     false, false },
	{ PIBE_STOCK_CALL_DEPTH, false, true,  NEVER,	  FENCE,     false, false },
	{ PIBE_STOCK_CALL_DEPTH, true,	false, NEVER,	  RETPOLINE, false, true },
	{ PIBE_STOCK_CALL_DEPTH, true,	true,  NEVER,	  RETPOLINE, false, true },
};

static void describe_route_case(const struct route_case *c, char *description)
{
	static const char *const names[] = {
		[PIBE_STOCK_NONE] = "no stock thunk",
		[PIBE_STOCK_PLACED_RET] = "Retbleed or ITS",
		[PIBE_STOCK_SAFE_RET] = "SRSO",
		[PIBE_STOCK_CALL_DEPTH] = "call depth tracking",
	};

	snprintf(description, KUNIT_PARAM_DESC_SIZE, "%s%s%s", names[c->stock],
		 c->return_retpoline ? ", return retpoline" : "", c->lvi ? ", LVI" : "");
}

KUNIT_ARRAY_PARAM(route, route_cases, describe_route_case);

static void route_is_as_listed(struct kunit *test)
{
	const struct route_case *want = test->param_value;

	/* Retpolines have no say in how returns go. */
	for (int retpoline = 0; retpoline <= 1; retpoline++) {
		struct pibe_defences on = {
			.retpoline = retpoline,
			.return_retpoline = want->return_retpoline,
			.lvi = want->lvi,
		};
		struct pibe_route route = pibe_choose_route(on, want->stock);

		KUNIT_EXPECT_EQ(test, route.site, want->site);
		KUNIT_EXPECT_EQ(test, route.private, want->private);
		KUNIT_EXPECT_EQ(test, route.exit_to_stock, want->exit_to_stock);
		KUNIT_EXPECT_EQ(test, route.ignores_rsb, want->may_switch);
	}
}

static void returns_are_switched_only_if_the_route_allows(struct kunit *test)
{
	KUNIT_EXPECT_TRUE(test, pibe_state.route.ignores_rsb || !pibe_state.switches.returns);
}

static struct kunit_case pibe_route_cases[] = {
	KUNIT_CASE_PARAM(route_is_as_listed, route_gen_params),
	KUNIT_CASE(returns_are_switched_only_if_the_route_allows),
	{}
};

static struct kunit_suite pibe_route_suite = {
	.name = "pibe_route",
	.test_cases = pibe_route_cases,
};
kunit_test_suite(pibe_route_suite);

MODULE_DESCRIPTION("KUnit tests for PIBE's choice of return thunks");
MODULE_IMPORT_NS(EXPORTED_FOR_KUNIT_TESTING);
MODULE_LICENSE("GPL");
