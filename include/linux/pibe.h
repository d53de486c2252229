/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What the architecture gives kernel/pibe/, and the hooks by which the module
 * loader, live patching and the tracers reach PIBE.
 */
#ifndef _LINUX_PIBE_H
#define _LINUX_PIBE_H

#include <linux/types.h>

struct jump_entry;
struct kprobe;
struct load_info;
struct module;
struct seq_buf;

/* Append a "key: value" line for each defence, as the running text has it. */
void pibe_describe_defences(struct seq_buf *out);

#ifdef CONFIG_PIBE_HARDEN
/*
 * Marks a module as checked by "objtool --pibe". The mark is linked in before
 * the check runs, which is safe because make deletes a module that fails it.
 */
#define PIBE_MODULE_INFO MODULE_INFO(pibe, "checked")
int pibe_check_module(const char *name, const char *info);
#else
#define PIBE_MODULE_INFO static_assert(true)
static inline int pibe_check_module(const char *name, const char *info) { return 0; }
#endif

#ifdef CONFIG_PIBE_GATES
/* A link's gates must be known before anything can attach to its functions. */
void pibe_init_gates(void);
int pibe_add_gates(struct module *mod, const struct load_info *info);
void pibe_remove_gates(struct module *mod);

/*
 * These three need text_mutex. A kprobe takes effect at once. ftrace changes
 * many entries together, and then calls pibe_update_gates().
 */
void pibe_note_kprobe(unsigned long addr, bool armed);
void pibe_note_ftrace(unsigned long ip, bool enabled);
void pibe_update_gates(void);

/* May a task with this stack trace be inside a copy or a slow path of @function? */
bool pibe_stack_has_copy(const unsigned long *entries, unsigned int nr_entries,
			 unsigned long function);
/* Is @addr, which lies in @function, in the copy of a function that it ends by calling? */
bool pibe_has_finished(unsigned long addr, unsigned long function);

/* A gate changes without jump_label_mutex, so code that holds only that must not decode it. */
bool pibe_is_gate(const struct jump_entry *entry);

/* Gates are queued in the order of their addresses, and then changed together. */
void arch_pibe_queue_gate(unsigned long gate, unsigned long real_call, bool open);
void arch_pibe_apply_gates(void);
/* The start of the function whose ftrace entry is at @ip. */
unsigned long arch_pibe_function_of_entry(unsigned long ip);
/* Does the code at @from get to @to with no branch on the way? */
bool arch_pibe_runs_straight(unsigned long from, unsigned long to);
#else
static inline void pibe_init_gates(void) { }
static inline int pibe_add_gates(struct module *mod, const struct load_info *info) { return 0; }
static inline void pibe_remove_gates(struct module *mod) { }
static inline void pibe_note_kprobe(unsigned long addr, bool armed) { }
static inline void pibe_note_ftrace(unsigned long ip, bool enabled) { }
static inline void pibe_update_gates(void) { }
static inline bool pibe_stack_has_copy(const unsigned long *entries, unsigned int nr_entries,
				       unsigned long function) { return false; }
static inline bool pibe_has_finished(unsigned long addr, unsigned long function) { return false; }
static inline bool pibe_is_gate(const struct jump_entry *entry) { return false; }
#endif

#ifdef CONFIG_PIBE_JUMPSWITCH
/* Keep JumpSwitches from patching the instructions that @probe is about to copy. */
void pibe_pin_branches(struct kprobe *probe);
/* Stop recording misses. kexec runs C functions while per-CPU data is out of reach. */
void pibe_stop_recording(void);
#else
static inline void pibe_pin_branches(struct kprobe *probe) { }
static inline void pibe_stop_recording(void) { }
#endif

#ifdef CONFIG_PIBE_PROFILE_SAMPLER
/* Stop this CPU's event as the kernel crashes, so that kdump does not inherit it. */
void pibe_emergency_stop_sampler(void);
#else
static inline void pibe_emergency_stop_sampler(void) { }
#endif

#endif /* _LINUX_PIBE_H */
