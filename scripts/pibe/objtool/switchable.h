/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Whose returns may be switched. Each line is a pattern for fnmatch().
 *
 * Any C function's may, unless it is listed with NEVER_SWITCH(). One with a
 * calling convention of its own needs no line: see <asm/pibe_conventions.h>.
 *
 * Assembly may pass results in the flags, or use its returns as a mitigation, as
 * the thunks, clear_bhb_loop, entry_ibpb, VM exit and the tracing trampolines do.
 * So its returns stay in the thunk unless it is listed with SWITCH_ASSEMBLY(), or
 * with SWITCH_LIKE_C() if its callers expect no more of it than of a C function.
 */

/* Between a VM exit and the end of its mitigations. */
NEVER_SWITCH("vmx_spec_ctrl_restore_host")
NEVER_SWITCH("vmx_update_host_rsp")
NEVER_SWITCH("vmx_vcpu_enter_exit*")
NEVER_SWITCH("svm_vcpu_enter_exit*")
NEVER_SWITCH("svm_sev_es_vcpu_run*")
/* These finish the work of a thunk that was interrupted. */
NEVER_SWITCH("handle_interrupted_saferet")
NEVER_SWITCH("pibe_finish_thunk")
NEVER_SWITCH("pibe_saved_register")
/* Part of the trampolines that rewrite return addresses. */
NEVER_SWITCH("ftrace_return_to_handler")
NEVER_SWITCH("arch_rethook_trampoline_callback")

SWITCH_LIKE_C("memcpy*")
SWITCH_LIKE_C("memmove")
SWITCH_LIKE_C("memset*")
SWITCH_LIKE_C("copy_mc_enhanced_fast_string")
SWITCH_ASSEMBLY("clear_page_*")
SWITCH_LIKE_C("copy_page*")
SWITCH_ASSEMBLY("rep_movs_alternative")
SWITCH_ASSEMBLY("rep_stos_alternative")
SWITCH_ASSEMBLY("__get_user_*[1248]")
SWITCH_ASSEMBLY("__put_user_*[1248]")
SWITCH_LIKE_C("csum_partial_copy_generic")
SWITCH_ASSEMBLY("__sw_hweight*")
SWITCH_ASSEMBLY("preempt_schedule*_thunk")
SWITCH_LIKE_C("asm_load_gs_index")
/* Their returns come after any untraining and RSB filling. */
SWITCH_ASSEMBLY("error_entry")
SWITCH_LIKE_C("__switch_to_asm")
