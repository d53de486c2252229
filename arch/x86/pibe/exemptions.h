/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Every place where a hardened kernel may hold a bare return, indirect call or
 * indirect jump. "objtool --pibe" fails the build on any other, whatever its
 * annotations, and the live-text selftest reads the same list.
 *
 * Include this file after defining:
 *
 *   PIBE_EXEMPT(symbol, reason)	  bare branches inside a symbol of vmlinux
 *   PIBE_EXEMPT_POINTER(symbol, reason)  optional: calls through a table, if an
 *					  alternative replaces them at load time
 *   PIBE_EXEMPT_LABEL(symbol)		  optional: a label inside an exempt symbol
 */
#ifndef PIBE_EXEMPT_POINTER
#define PIBE_EXEMPT_POINTER(symbol, reason)
#endif
#ifndef PIBE_EXEMPT_LABEL
#define PIBE_EXEMPT_LABEL(symbol)
#endif

/* The thunks themselves. */
PIBE_EXEMPT("pibe_return_thunk", "thunk: its RET follows the trap and the fence")
PIBE_EXEMPT("pibe_private_return", "thunk: patched to enter pibe_return_thunk")
PIBE_EXEMPT("__x86_indirect_thunk_array", "thunk: PIBE never selects its bare alternatives")
PIBE_EXEMPT("__x86_indirect_call_thunk_array", "thunk: patched to end in PIBE's fence")
PIBE_EXEMPT("__x86_indirect_jump_thunk_array", "thunk: patched to end in PIBE's fence")
PIBE_EXEMPT("__x86_indirect_its_thunk_array", "thunk: unused while retpolines are on")
PIBE_EXEMPT("__x86_return_thunk", "thunk: runs only until boot patches the return sites")
PIBE_EXEMPT("its_return_thunk", "thunk: reached through PIBE's")
PIBE_EXEMPT("retbleed_untrain_ret", "thunk: holds the untrained RET")
PIBE_EXEMPT("srso_untrain_ret", "thunk: holds safe-RET")
PIBE_EXEMPT("srso_alias_untrain_ret", "thunk: a dummy without CONFIG_MITIGATION_SRSO")
PIBE_EXEMPT("srso_alias_safe_ret", "thunk: safe-RET")
PIBE_EXEMPT("call_depth_return_thunk", "thunk: PIBE_PRIVATE_RETURN leaves before each RET")

/* These branches never run while the defences are on. */
PIBE_EXEMPT("__static_call_return", "used only where return thunks are off")
PIBE_EXEMPT("ftrace_regs_caller", "PIBE_PRIVATE_RETURN leaves before the RET")
PIBE_EXEMPT("return_to_handler", "PIBE_PRIVATE_RETURN leaves before the RET")
PIBE_EXEMPT_POINTER("pv_ops", "made a direct call when the code is loaded")

/* This code runs at another address, or on page tables that do not map the thunks. */
PIBE_EXEMPT("startup_64", "boot: jumps from the identity mapping")
PIBE_EXEMPT("secondary_startup_64", "CPU bring-up: jumps from the identity mapping")
PIBE_EXEMPT("vc_boot_ghcb", "CPU bring-up under SEV-ES")
PIBE_EXEMPT("pvh_start_xen", "boot: jumps from the identity mapping")
PIBE_EXEMPT("sme_encrypt_execute", "boot: calls a copy of __enc_copy")
PIBE_EXEMPT("__enc_copy", "boot: runs from a copy while the kernel is being encrypted")
PIBE_EXEMPT("ibt_selftest", "boot: must be an indirect jump to test IBT")
PIBE_EXEMPT("relocate_kernel", "kexec: runs from a copy")
PIBE_EXEMPT("identity_mapped", "kexec: runs from a copy")
PIBE_EXEMPT("virtual_mapped", "kexec: runs from a copy")
PIBE_EXEMPT("swap_pages", "kexec: runs from a copy")
PIBE_EXEMPT("asm_acpi_mp_play_dead", "CPU shutdown: jumps to firmware")
PIBE_EXEMPT("wakeup_long64", "resume: jumps from the identity mapping")
PIBE_EXEMPT("restore_image", "hibernation: jumps to a copy of core_restore_code")
PIBE_EXEMPT("core_restore_code", "hibernation: runs from a copy")

/* kallsyms has no sizes, so it cannot tell that these lie inside the symbols above. */
PIBE_EXEMPT_LABEL("secondary_startup_64_no_verify")
PIBE_EXEMPT_LABEL("common_startup_64")
PIBE_EXEMPT_LABEL("ftrace_regs_caller_op_ptr")
PIBE_EXEMPT_LABEL("ftrace_regs_call")
PIBE_EXEMPT_LABEL("ftrace_regs_caller_jmp")
PIBE_EXEMPT_LABEL("ftrace_regs_caller_end")

#undef PIBE_EXEMPT
#undef PIBE_EXEMPT_POINTER
#undef PIBE_EXEMPT_LABEL
