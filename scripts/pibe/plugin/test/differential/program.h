/* SPDX-License-Identifier: GPL-2.0 */
/* What the generated programs are made of, besides kernel.h. runtime.c defines the functions. */

typedef unsigned long word;

/* A pointer to a word always leads to this many, all initialised. */
#define WORDS 4

struct pair { word low, high; };
struct block { word words[WORDS]; };
struct program { word seed; word (*run)(void); void *traced[4]; };

#ifdef TRACEABLE
#define TRACED(...) __VA_ARGS__
#else
#define TRACED(...)
#endif

#define PROGRAM(seed, run, ...)								\
	static const __used __section("programs") struct program program_##seed =	\
		{ seed, run, { TRACED(__VA_ARGS__) } }

#define likely(condition)	__builtin_expect(!!(condition), 1)
#define unlikely(condition)	__builtin_expect(!!(condition), 0)

/* Each of these adds what it sees to the trace that is printed. */
word note(word value);
word touch(word *words);
word touch_lent(void);
/* Overwrites the stack below its caller, where a local that died too early would be. */
void scribble(void);

/* A local that only a global pointer leads to, until its scope ends. */
extern word *lent;

static __always_inline void take_back(word **earlier)
{
	lent = *earlier;
}

#define LEND(name, words) word *name __attribute__((cleanup(take_back))) = lent; lent = words

/* These leave noalias scopes and lifetime markers in their callers. */
static __always_inline word mix_apart(word *restrict to, const word *restrict from, word n)
{
	to[n % WORDS] += from[0];
	if (unlikely(n & 4))
		to[1] = note(note(note(note(note(note(note(note(note(note(from[1]))))))))));
	return to[0] ^ from[n % WORDS];
}

static __always_inline word touch_copy(word n)
{
	word copy[WORDS] = { n, 1, 2, 3 };

	touch(copy);
	return copy[1];
}

static __always_inline word no_tail_call(word result)
{
	asm volatile("" : "+r" (result));
	return result;
}

/* A table of system calls passes more words than most of them take, unless kCFI forbids it. */
#if __has_feature(kcfi)
#define SYSCALL(f, a, b, c) f(a, b, c)
#else
#define SYSCALL(f, a, b, c) ((word (*)(word, word, word, word, word))f)(a, b, c, 4, 5)
#endif

/* The kernel's ASM_CALL_CONSTRAINT. */
register word current_stack_pointer asm("rsp");

#define ASM_CALL(value) \
	asm volatile("call triple" : "+a" (value), "+r" (current_stack_pointer) : : "cc")

/* As a static key. */
#define JUMP_IF(value, label) \
	asm goto("testb $1, %b0; jnz %l1" : : "r" (value) : "cc" : label)

/*
 * As get_user(), whose result counts only if it does not jump. LLVM's register
 * allocator may lose a result on the way to the label, with or without the plugin.
 */
#define STEP_OR_JUMP(value, label) do {						\
	word next;								\
										\
	asm goto("leaq 3(%1), %0; testb $2, %b0; jnz %l2"			\
		 : "=r" (next) : "r" (value) : "cc" : label);			\
	value = next;								\
} while (0)
