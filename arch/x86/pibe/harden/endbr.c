// SPDX-License-Identifier: GPL-2.0
/* When a retpoline finds no ENDBR at its target, do what IBT would have done. */
#define pr_fmt(fmt) "pibe: " fmt

#include <linux/bug.h>
#include <linux/init.h>
#include <linux/kdebug.h>
#include <linux/notifier.h>
#include <linux/panic.h>
#include <linux/string.h>
#include <linux/unaligned.h>
#include <asm/cpufeature.h>
#include <asm/ibt.h>
#include <asm/msr.h>
#include <asm/text-patching.h>
#include <asm/trapnr.h>

#include "../endbr.h"
#include "harden.h"

#define REGISTER_CX	1

static bool only_warn __ro_after_init;

/* The stock handler of this option runs too, but keeps the answer to itself. */
static int __init parse_ibt(char *arg)
{
	if (arg && !strcmp(arg, "warn"))
		only_warn = true;
	return 0;
}
early_param("ibt", parse_ibt);

bool pibe_misses_endbr(const void *target)
{
	return pibe_state.checks_endbr && get_unaligned((const u32 *)target) != gen_endbr();
}

/* The kernel turns IBT off while it calls firmware that has no ENDBRs. */
static bool ibt_is_suspended(void)
{
	u64 controls;

	if (!cpu_feature_enabled(X86_FEATURE_IBT))
		return false;
	rdmsrl(MSR_IA32_S_CET, controls);
	return !(controls & CET_ENDBR_EN);
}

/* IBT lets a debugger's breakpoint on an ENDBR go first. */
static bool is_breakpoint_on_endbr(unsigned long target)
{
	return get_unaligned((u32 *)target) == ((gen_endbr() & ~0xffU) | INT3_INSN_OPCODE);
}

static int on_trap(struct notifier_block *block, unsigned long event, void *data)
{
	const struct die_args *args = data;
	struct pt_regs *regs = args->regs;
	unsigned long reg, target;

	if (event != DIE_TRAP || args->trapnr != X86_TRAP_UD || user_mode(regs))
		return NOTIFY_DONE;
	reg = (regs->ip - (unsigned long)pibe_endbr_thunk_array) >> PIBE_ENDBR_THUNK_ORDER;
	if (reg >= PIBE_NR_REGISTERS)
		return NOTIFY_DONE;

	target = reg == REGISTER_CX ? *(unsigned long *)regs->sp : pibe_saved_register(regs, reg);
	if (!ibt_is_suspended() && !is_breakpoint_on_endbr(target)) {
		pr_err("Missing ENDBR: %pS\n", (void *)target);
		/* An invalid opcode that nobody handles is an oops. */
		if (!only_warn)
			return NOTIFY_DONE;
		__warn(__FILE__, __LINE__, (void *)target, TAINT_WARN, regs, NULL);
	}
	regs->ip += LEN_UD2;
	return NOTIFY_STOP;
}

static struct notifier_block trap_notifier = {
	.notifier_call = on_trap,
	/* Ahead of a debugger, which would stop at every call to firmware. */
	.priority = INT_MAX,
};

void __init pibe_catch_missing_endbr(void)
{
	register_die_notifier(&trap_notifier);
}
