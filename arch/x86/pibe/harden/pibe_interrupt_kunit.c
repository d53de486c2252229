// SPDX-License-Identifier: GPL-2.0
/*
 * Interrupt the live thunks and switches by single steps (paranoid_entry), by a
 * timer (error_entry) and by NMIs, and check where each one is going to resume.
 *
 * The tests judge by the code at that address, not by what PIBE says about it.
 * So they fail under pibe=off.
 */
#include <kunit/test.h>
#include <linux/gfp.h>
#include <linux/hrtimer.h>
#include <linux/kdebug.h>
#include <linux/module.h>
#include <linux/pgtable.h>
#include <linux/sched/task_stack.h>
#include <linux/slab.h>
#include <linux/unaligned.h>
#include <asm/apic.h>
#include <asm/irq_regs.h>
#include <asm/nmi.h>
#include <asm/nospec-branch.h>
#include <asm/text-patching.h>
#include <asm/unwind.h>

#define TRAP		"\xe8\x01\x00\x00\x00\xcc"	/* call 1f; int3; 1: */
#define DROP_RETURN	"\x48\x8d\x64\x24\x08"		/* lea 8(%rsp), %rsp */
#define TOUCH_RETURN	"\x48\xc1\x24\x24\x00"		/* shlq $0, (%rsp) */
#define LFENCE		"\x0f\xae\xe8"
#define CMOVNE		"\x0f\x45"
#define COUNT_CALL	"\x65\x48\xc1"			/* sarq $5, %gs:call_depth */

#define LENGTH(code)		(sizeof(code) - 1)
#define is_at(ip, code)		(!memcmp((void *)(ip), code, LENGTH(code)))

/* The most instructions between a trap and its RET: a retpoline, the fence, then safe-RET. */
#define LONGEST_THUNK	9
#define NR_SAMPLES	500
#define SAMPLE_PERIOD	(100 * NSEC_PER_USEC)

struct finding {
	unsigned int count;
	void *last;
};

/* Written by the handlers, on the CPU of the task that they watch. */
static struct watch {
	struct task_struct *task;
	/* A return address that every stack trace must hold. */
	unsigned long caller;
	/* How many instructions to skip at each trap, so that a step lands deeper in. */
	unsigned int head_start;
	unsigned int interrupts;
	struct finding retpoline_entries, return_arms;
	/* Faults. */
	struct finding inside_retpoline, before_ret, on_last_jump, lost_unwinder;
} watch;

static void note(struct finding *finding, bool found, unsigned long ip)
{
	if (found) {
		finding->count++;
		finding->last = (void *)ip;
	}
}

static u8 opcode_at(unsigned long ip)
{
	return *(u8 *)ip;
}

static unsigned long branch_destination(unsigned long ip)
{
	return ip + JMP32_INSN_SIZE + get_unaligned((s32 *)(ip + 1));
}

/* The register of a "mov %reg, (%rsp)" at @ip, or -1. */
static int stored_register(unsigned long ip)
{
	const u8 *p = (u8 *)ip;

	if ((p[0] & ~4) != 0x48 || p[1] != 0x89 || (p[2] & 0xc7) != 0x04 || p[3] != 0x24)
		return -1;
	return (p[0] & 4) << 1 | p[2] >> 3;
}

/* What runs after @ip, if that is one of a thunk's instructions other than CALL and RET; or 0. */
static unsigned long next_in_thunk(unsigned long ip)
{
	if (opcode_at(ip) == JMP32_INSN_OPCODE)
		return branch_destination(ip);
	if (stored_register(ip) >= 0)
		return ip + 4;
	if (is_at(ip, DROP_RETURN))
		return ip + LENGTH(DROP_RETURN);
	if (is_at(ip, TOUCH_RETURN))
		return ip + LENGTH(TOUCH_RETURN);
	return is_at(ip, LFENCE) ? ip + LENGTH(LFENCE) : 0;
}

/* Would resuming at @ip run a RET without setting a new trap for it? */
static bool leads_to_ret(unsigned long ip)
{
	for (int i = 0; ip && i <= LONGEST_THUNK; i++, ip = next_in_thunk(ip)) {
		if (opcode_at(ip) == RET_INSN_OPCODE)
			return true;
	}
	return false;
}

/* The two arrays of call depth tracking follow the usual one. */
static bool in_retpolines(unsigned long ip)
{
	int nr_arrays = IS_ENABLED(CONFIG_MITIGATION_CALL_DEPTH_TRACKING) ? 3 : 1;

	return ip - (unsigned long)__x86_indirect_thunk_rax < nr_arrays * 16 * RETPOLINE_THUNK_SIZE;
}

/* JumpSwitches' recorder also ends in that LEA, but only an arm has a guard before it. */
static bool ends_return_arm(unsigned long ip)
{
	return is_at(ip - LENGTH(CMOVNE) - 1, CMOVNE) && is_at(ip, DROP_RETURN) &&
	       opcode_at(ip + LENGTH(DROP_RETURN)) == JMP32_INSN_OPCODE;
}

/*
 * Stock Linux has none at the start of a retpoline, which may have been jumped
 * to. And it can count the call of an alternative twice, the first time outside
 * the callee's padding.
 */
static bool has_unwind_data(unsigned long ip)
{
	return !in_retpolines(ip) && !is_at(ip, COUNT_CALL);
}

static bool unwinds_to_caller(struct pt_regs *regs)
{
	struct unwind_state state;

	for (unwind_start(&state, current, regs, NULL);
	     !unwind_done(&state) && !unwind_error(&state); unwind_next_frame(&state)) {
		if (unwind_get_return_address(&state) == watch.caller)
			return true;
	}
	return false;
}

static void inspect(struct pt_regs *regs)
{
	unsigned long ip = regs->ip;

	watch.interrupts++;
	note(&watch.retpoline_entries, in_retpolines(ip), ip);
	note(&watch.return_arms, ends_return_arm(ip), ip);
	note(&watch.inside_retpoline, in_retpolines(ip) && leads_to_ret(ip), ip);
	note(&watch.before_ret, leads_to_ret(ip), ip);
	note(&watch.on_last_jump, ends_return_arm(ip - LENGTH(DROP_RETURN)), ip);
	note(&watch.lost_unwinder, has_unwind_data(ip) && !unwinds_to_caller(regs), ip);
}

#define EXPECT_NONE(test, finding)							\
	KUNIT_EXPECT_EQ_MSG(test, watch.finding.count, 0, "%s: %u, the last at %pS",	\
			    #finding, watch.finding.count, watch.finding.last)

static void expect_no_faults(struct kunit *test)
{
	EXPECT_NONE(test, inside_retpoline);
	EXPECT_NONE(test, on_last_jump);
	if (IS_ENABLED(CONFIG_PIBE_RETURN_RETPOLINE))
		EXPECT_NONE(test, before_ret);
	if (IS_ENABLED(CONFIG_UNWINDER_ORC))
		EXPECT_NONE(test, lost_unwinder);
}

static unsigned int calls;

static void count_call(void)
{
	calls++;
}

/* Only @reg holds the target, so a repair that reads another register goes astray. */
#define CALL_THROUGH(reg, ...)								\
({											\
	asm volatile("mov %[target], %%" #reg "\n\t"					\
		     "call __x86_indirect_thunk_" #reg "\n\t"				\
		     "xor %%" #reg ", %%" #reg						\
		     : ASM_CALL_CONSTRAINT : [target] "i" (count_call)			\
		     : "rax", "rcx", "rdx", "rbx", "rsi", "rdi", "r8", "r9", "r10",	\
		       "r11", "r12", "r13", "r14", "r15", "memory", ##__VA_ARGS__);	\
	1;										\
})

static bool call_through_each_register(void)
{
	unsigned int want = calls;

	want += CALL_THROUGH(rax) + CALL_THROUGH(rcx) + CALL_THROUGH(rdx) + CALL_THROUGH(rbx) +
		CALL_THROUGH(rsi) + CALL_THROUGH(rdi) + CALL_THROUGH(r8) + CALL_THROUGH(r9) +
		CALL_THROUGH(r10) + CALL_THROUGH(r11) + CALL_THROUGH(r12) + CALL_THROUGH(r13) +
		CALL_THROUGH(r14) + CALL_THROUGH(r15);
#ifndef CONFIG_FRAME_POINTER
	want += CALL_THROUGH(rbp, "rbp");
#endif
	return calls == want;
}

/* Only vmlinux has switches. The allocators are hot in any profile, and need not sleep. */
static bool use_allocators(void)
{
	static const char text[] = "thunk";
	char *copy = kstrdup(text, GFP_ATOMIC);
	char *page = (char *)get_zeroed_page(GFP_ATOMIC);
	bool right = copy && page && !strcmp(copy, text) && !page[PAGE_SIZE - 1];

	free_page((unsigned long)page);
	kfree(copy);
	return right;
}

/* Clearing one page takes as long as many calls. */
static bool use_both(void)
{
	bool right = use_allocators();

	for (int i = 0; i < 1000; i++)
		right &= call_through_each_register();
	return right;
}

/* Do what the CPU would, up to a RET. */
static bool emulate(struct pt_regs *regs)
{
	const unsigned long values[] = {
		regs->ax, regs->cx, regs->dx, regs->bx, regs->sp, regs->bp, regs->si, regs->di,
		regs->r8, regs->r9, regs->r10, regs->r11,
		regs->r12, regs->r13, regs->r14, regs->r15,
	};
	unsigned long ip = regs->ip;

	if (opcode_at(ip) == CALL_INSN_OPCODE) {
		int3_emulate_push(regs, ip + CALL_INSN_SIZE);
		regs->ip = branch_destination(ip);
		return true;
	}
	if (!next_in_thunk(ip))
		return false;

	if (stored_register(ip) >= 0)
		*(unsigned long *)regs->sp = values[stored_register(ip)];
	else if (is_at(ip, DROP_RETURN))
		regs->sp += sizeof(long);
	regs->ip = next_in_thunk(ip);
	return true;
}

static bool stepping;

static int on_step(struct notifier_block *block, unsigned long event, void *data)
{
	struct pt_regs *regs = ((struct die_args *)data)->regs;

	if (event != DIE_DEBUG || current != watch.task || !(regs->flags & X86_EFLAGS_TF))
		return NOTIFY_DONE;

	if (!READ_ONCE(stepping)) {
		regs->flags &= ~X86_EFLAGS_TF;
		return NOTIFY_STOP;
	}

	inspect(regs);
	if (is_at(regs->ip, TRAP)) {
		for (unsigned int i = 0; i < watch.head_start && emulate(regs); i++)
			;
	}
	return NOTIFY_STOP;
}

static noinline bool step_through(bool (*work)(void), unsigned int head_start)
{
	struct notifier_block block = { .notifier_call = on_step };
	unsigned long flags;
	bool right;

	watch = (struct watch){ .task = current, .caller = _RET_IP_, .head_start = head_start };
	register_die_notifier(&block);
	local_irq_save(flags);

	WRITE_ONCE(stepping, true);
	asm volatile("pushfq; orq %0, (%%rsp); popfq" : : "i" (X86_EFLAGS_TF) : "memory");
	right = work();
	barrier();
	WRITE_ONCE(stepping, false);

	local_irq_restore(flags);
	unregister_die_notifier(&block);
	return right;
}

static void steps_never_stop_inside_a_thunk(struct kunit *test)
{
	for (unsigned int head_start = 0; head_start <= LONGEST_THUNK; head_start++) {
		KUNIT_EXPECT_TRUE(test, step_through(call_through_each_register, head_start));
		if (IS_ENABLED(CONFIG_PIBE_RETPOLINE))
			KUNIT_EXPECT_GE(test, watch.retpoline_entries.count, 14);
		expect_no_faults(test);
	}
}

static void steps_cross_the_allocators(struct kunit *test)
{
	KUNIT_EXPECT_TRUE(test, step_through(use_allocators, 0));
	KUNIT_EXPECT_GT(test, watch.interrupts, 0);
	expect_no_faults(test);
}

#ifdef CONFIG_PIBE_SWITCH
static void step_through_switches(struct kunit *test)
{
	KUNIT_EXPECT_TRUE(test, step_through(use_allocators, 0));
	if (!watch.return_arms.count)
		kunit_skip(test, "no return is switched in the allocators");
	kunit_info(test, "%u steps, %u return arms\n", watch.interrupts, watch.return_arms.count);
}

static void steps_never_stop_on_a_last_jump(struct kunit *test)
{
	step_through_switches(test);
	expect_no_faults(test);
}

static void stubs_are_read_only(struct kunit *test)
{
	unsigned int level;
	pte_t *pte;

	step_through_switches(test);
	pte = lookup_address((unsigned long)watch.return_arms.last, &level);
	KUNIT_ASSERT_NOT_NULL(test, pte);
	KUNIT_EXPECT_FALSE(test, pte_flags(*pte) & _PAGE_RW);
}
#endif

static enum hrtimer_restart on_timer(struct hrtimer *timer)
{
	struct pt_regs *regs = get_irq_regs();

	/* Leave out the softirqs that run on top of the task. */
	if (regs && current == READ_ONCE(watch.task) && object_is_on_stack((void *)regs->sp))
		inspect(regs);
	hrtimer_forward_now(timer, SAMPLE_PERIOD);
	return HRTIMER_RESTART;
}

static noinline bool sample(bool (*work)(void))
{
	unsigned long deadline = jiffies + 20 * HZ;
	static struct hrtimer timer;
	bool right = true;

	watch = (struct watch){ .caller = _RET_IP_ };
	hrtimer_init(&timer, CLOCK_MONOTONIC, HRTIMER_MODE_REL_PINNED_HARD);
	timer.function = on_timer;

	migrate_disable();
	hrtimer_start(&timer, SAMPLE_PERIOD, HRTIMER_MODE_REL_PINNED_HARD);
	WRITE_ONCE(watch.task, current);
	while (READ_ONCE(watch.interrupts) < NR_SAMPLES && time_before(jiffies, deadline)) {
		/* A task that was preempted at the start of a retpoline could not be unwound. */
		guard(preempt)();
		right &= work();
	}
	WRITE_ONCE(watch.task, NULL);
	hrtimer_cancel(&timer);
	migrate_enable();
	return right;
}

static void timers_never_stop_inside_a_thunk(struct kunit *test)
{
	KUNIT_EXPECT_TRUE(test, sample(use_both));
	KUNIT_EXPECT_GE(test, watch.interrupts, NR_SAMPLES);
	expect_no_faults(test);
}

/*
 * An NMI that is raised inside another arrives as that one returns. So the first
 * can choose where the second lands: it pretends that the task has run some way
 * into a thunk. The second looks at what became of that, and puts the task back.
 * DEBUG_ENTRY lets the second in too early.
 */
#ifndef CONFIG_DEBUG_ENTRY
static struct {
	enum { NMI_IDLE, NMI_FIRST, NMI_SECOND } expected;
	unsigned long start;
	unsigned int steps;
	struct pt_regs real, resumed;
} staged;

/* Without FRED, an NMI returns through a copy of its frame, which lies just above pt_regs. */
static struct pt_regs *return_frame(struct pt_regs *regs)
{
	if (cpu_feature_enabled(X86_FEATURE_FRED))
		return regs;
	return (void *)regs + sizeof(*regs) - offsetof(struct pt_regs, ip);
}

static void resume_as(struct pt_regs *regs, const struct pt_regs *state)
{
	regs->ax = state->ax;
	return_frame(regs)->ip = state->ip;
	return_frame(regs)->sp = state->sp;
}

static void raise_nmi(void)
{
	__apic_send_IPI_mask(cpumask_of(smp_processor_id()), NMI_VECTOR);
}

static int on_nmi(unsigned int type, struct pt_regs *regs)
{
	struct pt_regs state = *regs;

	state.ip = return_frame(regs)->ip;
	state.sp = return_frame(regs)->sp;
	if (current != watch.task || staged.expected == NMI_IDLE)
		return NMI_DONE;

	if (staged.expected == NMI_SECOND) {
		staged.resumed = state;
		resume_as(regs, &staged.real);
		WRITE_ONCE(staged.expected, NMI_IDLE);
		return NMI_HANDLED;
	}

	staged.real = state;
	state.ax = (unsigned long)count_call;
	int3_emulate_push(&state, (unsigned long)count_call);
	state.ip = staged.start;
	for (unsigned int i = 0; i < staged.steps && emulate(&state); i++)
		;
	resume_as(regs, &state);
	staged.expected = NMI_SECOND;
	raise_nmi();
	return NMI_HANDLED;
}

static void land_nmi(struct kunit *test, const void *start, unsigned int steps)
{
	watch.task = current;
	staged.start = (unsigned long)start;
	staged.steps = steps;
	KUNIT_ASSERT_EQ(test, register_nmi_handler(NMI_LOCAL, on_nmi, 0, KBUILD_MODNAME), 0);
	scoped_guard(irqsave) {
		WRITE_ONCE(staged.expected, NMI_FIRST);
		raise_nmi();
		while (READ_ONCE(staged.expected) != NMI_IDLE)
			cpu_relax();
	}
	unregister_nmi_handler(NMI_LOCAL, KBUILD_MODNAME);
}

/* A thunk may be finished, start again, or not have set its trap yet. */
static void land_in_thunk(struct kunit *test, const void *start, unsigned int steps, bool is_return)
{
	unsigned long ip, pushed;

	land_nmi(test, start, steps);
	ip = staged.resumed.ip;
	pushed = staged.real.sp - staged.resumed.sp;
	note(&watch.inside_retpoline, in_retpolines(ip) && leads_to_ret(ip), ip);
	note(&watch.before_ret, leads_to_ret(ip), ip);
	if (!leads_to_ret(ip))
		KUNIT_EXPECT_EQ_MSG(test, pushed,
				    is_return && ip == (unsigned long)count_call ? 0 : sizeof(long),
				    "after %u steps, at %pS", steps, (void *)ip);
}

void pibe_test_return(void);
asm(".pushsection .text\n"
	".type pibe_test_return, @function\n"
	"pibe_test_return:\n"
	ASM_ENDBR
	ASM_RET
	".size pibe_test_return, . - pibe_test_return\n"
	".popsection\n");

static void nmis_never_resume_inside_a_thunk(struct kunit *test)
{
	const void *return_site = pibe_test_return;

	OPTIMIZER_HIDE_VAR(return_site);
	watch = (struct watch){};
	for (unsigned int steps = 0; steps <= LONGEST_THUNK; steps++) {
		land_in_thunk(test, __x86_indirect_thunk_rax, steps, false);
		land_in_thunk(test, return_site + ENDBR_INSN_SIZE, steps, true);
	}
	expect_no_faults(test);
}

#ifdef CONFIG_PIBE_SWITCH
/* The INT3 of a live patch leaves RIP inside an instruction, where a byte may look like a RET. */
static void no_byte_of_a_switch_is_taken_for_a_ret(struct kunit *test)
{
	const u8 *byte;

	step_through_switches(test);
	/* Most guards start with "mov $poison, %r11", which has such a byte. */
	for (byte = watch.return_arms.last; *byte != RET_INSN_OPCODE; byte--)
		;
	land_nmi(test, byte, 0);
	KUNIT_EXPECT_EQ(test, staged.resumed.ip, (unsigned long)byte);
}
#endif
#endif

static struct kunit_case pibe_interrupt_cases[] = {
	KUNIT_CASE(steps_never_stop_inside_a_thunk),
	KUNIT_CASE_SLOW(steps_cross_the_allocators),
#ifdef CONFIG_PIBE_SWITCH
	KUNIT_CASE_SLOW(steps_never_stop_on_a_last_jump),
	KUNIT_CASE_SLOW(stubs_are_read_only),
#endif
	KUNIT_CASE_SLOW(timers_never_stop_inside_a_thunk),
#ifndef CONFIG_DEBUG_ENTRY
	KUNIT_CASE(nmis_never_resume_inside_a_thunk),
#ifdef CONFIG_PIBE_SWITCH
	KUNIT_CASE_SLOW(no_byte_of_a_switch_is_taken_for_a_ret),
#endif
#endif
	{}
};

static struct kunit_suite pibe_interrupt_suite = {
	.name = "pibe_interrupt",
	.test_cases = pibe_interrupt_cases,
};
kunit_test_suite(pibe_interrupt_suite);

MODULE_DESCRIPTION("KUnit tests for interrupts in PIBE's thunks and switches");
MODULE_LICENSE("GPL");
