/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What counts as a thunk, and where a branch may enter one. "objtool --pibe",
 * the selftests and "pibe verify" all read this list. A kernel may lack any of
 * the symbols but those of PIBE_THUNK_TEXT.
 *
 * Include this file after defining any of:
 *
 *   PIBE_THUNK_TEXT(first, end)	the text that holds the thunks
 *   PIBE_THUNK_OUTLIER(symbol)		thunk code that lies outside it
 *   PIBE_THUNK(symbol, kind, sites)	one entry
 *   PIBE_THUNK_ARRAY(symbol, kind, sites, stride, offset)
 *					an entry for each register, in the order
 *					of the instruction encoding
 *   PIBE_NEVER_SWITCHED(pattern)	code whose returns must stay in the thunk
 *   PIBE_SAVES_REGISTERS(pattern)	code whose return switches must keep and
 *					guard every register
 *
 * The kind says what an entry is for:
 *
 *   RETURN		the target is on top of the stack
 *   CPU_RETURN		the same, in a thunk that stock Linux selects for a CPU
 *   NAMED_RETURN	a word that names the site lies above the target
 *   INDIRECT		the target is in the register
 *   NAMED_INDIRECT	the same, and a word that names the site is on the stack
 *   UNTRAINING		it is called for what its own RET does to the predictor
 *
 * The sites are the branches outside the thunks that may go there:
 *
 *   LINKED		any, in a vmlinux or a module as it is linked
 *   PATCHED		those that the kernel has rewritten
 *   LEARNED		those that JumpSwitches have rewritten
 *   CALL_DEPTH		those that call depth tracking has rewritten
 *   PRIVATE		PIBE_PRIVATE_RETURN in exempt code, under call depth tracking
 *   NONE		none; only another thunk goes there
 */
#ifndef PIBE_THUNK_TEXT
#define PIBE_THUNK_TEXT(first, end)
#endif
#ifndef PIBE_THUNK_OUTLIER
#define PIBE_THUNK_OUTLIER(symbol)
#endif
#ifndef PIBE_THUNK
#define PIBE_THUNK(symbol, kind, sites)
#endif
#ifndef PIBE_THUNK_ARRAY
#define PIBE_THUNK_ARRAY(symbol, kind, sites, stride, offset)
#endif
#ifndef PIBE_NEVER_SWITCHED
#define PIBE_NEVER_SWITCHED(pattern)
#endif
#ifndef PIBE_SAVES_REGISTERS
#define PIBE_SAVES_REGISTERS(pattern)
#endif

PIBE_THUNK_TEXT("__x86_indirect_thunk_array", "__pibe_thunks_end")

/* SRSO's mitigation needs these at addresses that alias, so they are linked apart. */
PIBE_THUNK_OUTLIER("srso_alias_untrain_ret")
PIBE_THUNK_OUTLIER("srso_alias_safe_ret")
PIBE_THUNK_OUTLIER("srso_alias_return_thunk")
/* Static calls use this in place of the return thunk when return thunks are off. */
PIBE_THUNK_OUTLIER("__static_call_return")

PIBE_THUNK("__x86_return_thunk", RETURN, LINKED)
PIBE_THUNK("__static_call_return", RETURN, PATCHED)
PIBE_THUNK("pibe_return_thunk", RETURN, PATCHED)
PIBE_THUNK("pibe_fenced_return", RETURN, PATCHED)
PIBE_THUNK("pibe_private_return", RETURN, PRIVATE)

PIBE_THUNK("retbleed_return_thunk", CPU_RETURN, PATCHED)
PIBE_THUNK("srso_return_thunk", CPU_RETURN, PATCHED)
PIBE_THUNK("srso_alias_return_thunk", CPU_RETURN, PATCHED)
PIBE_THUNK("its_return_thunk", CPU_RETURN, PATCHED)
PIBE_THUNK("call_depth_return_thunk", CPU_RETURN, CALL_DEPTH)

PIBE_THUNK_ARRAY("__x86_indirect_thunk_array", INDIRECT, LINKED, 32, 0)
PIBE_THUNK_ARRAY("__x86_indirect_call_thunk_array", INDIRECT, CALL_DEPTH, 32, 0)
PIBE_THUNK_ARRAY("__x86_indirect_jump_thunk_array", INDIRECT, CALL_DEPTH, 32, 0)
PIBE_THUNK_ARRAY("__x86_indirect_its_thunk_array", INDIRECT, PATCHED, 64, 0)
PIBE_THUNK_ARRAY("pibe_endbr_thunk_array", INDIRECT, NONE, 64, 0)

/*
 * The recorders, which count the misses of JumpSwitches. A jump or a return
 * pushes a word to say which site it is. A call needs none, as its return
 * address says that.
 */
PIBE_THUNK("pibe_return_miss", NAMED_RETURN, LEARNED)
PIBE_THUNK_ARRAY("pibe_indirect_misses", INDIRECT, LEARNED, 128, 0)
PIBE_THUNK_ARRAY("pibe_indirect_misses", NAMED_INDIRECT, LEARNED, 128, 3)

PIBE_THUNK("entry_untrain_ret", UNTRAINING, LINKED)
PIBE_THUNK("srso_alias_untrain_ret", UNTRAINING, LINKED)

/*
 * The patterns below are for fnmatch(). objtool plans switches from a list of
 * its own, scripts/pibe/objtool/switchable.h. The two are separate on purpose,
 * so that this one can be used to check what objtool has planned.
 */

/* The returns of these are part of a mitigation, or of a tracer's trampoline. */
PIBE_NEVER_SWITCHED("clear_bhb_loop")
PIBE_NEVER_SWITCHED("entry_ibpb")
PIBE_NEVER_SWITCHED("write_ibpb")
PIBE_NEVER_SWITCHED("*untrain_ret")
PIBE_NEVER_SWITCHED("paranoid_entry")
PIBE_NEVER_SWITCHED("handle_interrupted_saferet")
PIBE_NEVER_SWITCHED("pibe_finish_thunk")
PIBE_NEVER_SWITCHED("pibe_saved_register")
PIBE_NEVER_SWITCHED("__vmx_vcpu_run")
PIBE_NEVER_SWITCHED("vmx_vmexit")
PIBE_NEVER_SWITCHED("vmx_spec_ctrl_restore_host")
PIBE_NEVER_SWITCHED("__svm_*vcpu_run")
PIBE_NEVER_SWITCHED("ftrace_caller*")
PIBE_NEVER_SWITCHED("ftrace_regs_call*")
PIBE_NEVER_SWITCHED("ftrace_call")
PIBE_NEVER_SWITCHED("ftrace_stub*")
PIBE_NEVER_SWITCHED("ftrace_graph_caller")
PIBE_NEVER_SWITCHED("*return_to_handler")
PIBE_NEVER_SWITCHED("arch_rethook_trampoline*")

/* Their callers keep values in registers that a C function may change. */
PIBE_SAVES_REGISTERS("clear_page_rep")
PIBE_SAVES_REGISTERS("clear_page_orig")
PIBE_SAVES_REGISTERS("clear_page_erms")
PIBE_SAVES_REGISTERS("rep_*_alternative")
PIBE_SAVES_REGISTERS("__get_user_[1248]")
PIBE_SAVES_REGISTERS("__get_user_nocheck_[1248]")
PIBE_SAVES_REGISTERS("__put_user_[1248]")
PIBE_SAVES_REGISTERS("__put_user_nocheck_[1248]")
PIBE_SAVES_REGISTERS("__sw_hweight*")
PIBE_SAVES_REGISTERS("preempt_schedule*_thunk")
PIBE_SAVES_REGISTERS("__raw_callee_save_*")
PIBE_SAVES_REGISTERS("error_entry")
PIBE_SAVES_REGISTERS("stackleak_track_stack")

#undef PIBE_THUNK_TEXT
#undef PIBE_THUNK_OUTLIER
#undef PIBE_THUNK
#undef PIBE_THUNK_ARRAY
#undef PIBE_NEVER_SWITCHED
#undef PIBE_SAVES_REGISTERS
