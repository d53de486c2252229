/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Under LTO, the tables of initcalls and of PCI fixups point to stubs, which
 * call the real functions. Those would be inlined into their stubs, where no
 * tracer or live patch finds them. Without LTO they stay whole, because the
 * tables take their addresses.
 */
#ifndef _LINUX_PIBE_STUB_H
#define _LINUX_PIBE_STUB_H

/* Not CONFIG_PIBE_TRACEABLE: going from one PIBE kernel to another must not recompile. */
#if defined(CONFIG_PIBE_LINE_TABLES) && (defined(CONFIG_FUNCTION_TRACER) || defined(CONFIG_KPROBES))
#define PIBE_KEEP_CALL(function) __ADDRESSABLE(function) [[clang::__noinline__]]
#else
#define PIBE_KEEP_CALL(function)
#endif

#endif /* _LINUX_PIBE_STUB_H */
