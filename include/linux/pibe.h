/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What the architecture gives kernel/pibe/, and the hooks by which the module
 * loader, live patching and the tracers reach PIBE.
 */
#ifndef _LINUX_PIBE_H
#define _LINUX_PIBE_H

struct ftrace_hash;
struct ftrace_ops;
struct kprobe;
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

#ifdef CONFIG_PIBE_OPTIMIZE
/* Refuse to live-patch a function that has inlined copies, and warn of tracing one. */
int pibe_check_live_patch(struct module *mod, const char *function);
void pibe_note_probe(unsigned long addr);
void pibe_note_filter(struct ftrace_hash *old, struct ftrace_hash *new);
void pibe_note_tracer(struct ftrace_ops *ops);
#else
static inline int pibe_check_live_patch(struct module *mod, const char *function) { return 0; }
static inline void pibe_note_probe(unsigned long addr) { }
static inline void pibe_note_filter(struct ftrace_hash *old, struct ftrace_hash *new) { }
static inline void pibe_note_tracer(struct ftrace_ops *ops) { }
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
