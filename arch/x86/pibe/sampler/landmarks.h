/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The symbols that tell a reader of branch records where the thunks and the
 * VM-exit code are, on any kernel from 5.10 on. The sampler, the collector and
 * "pibe import" share this list. A kernel may lack any of the symbols.
 *
 * Include this file after defining any of:
 *
 *   PIBE_PASSAGE(first, end)	text that only passes a branch on, as do the
 *				outliers of ../thunk_list.h
 *   PIBE_VM_EXIT(symbol)	the code in which the CPU comes back from a guest
 */
#ifndef PIBE_PASSAGE
#define PIBE_PASSAGE(first, end)
#endif
#ifndef PIBE_VM_EXIT
#define PIBE_VM_EXIT(symbol)
#endif

/* Older kernels mark the thunks' text. In newer ones, __x86_return_thunk is the last thunk. */
PIBE_PASSAGE("__indirect_thunk_start", "__indirect_thunk_end")
PIBE_PASSAGE("__x86_indirect_thunk_array", "__x86_return_thunk")
PIBE_PASSAGE("__x86_indirect_thunk_array", "__pibe_switches_end")
PIBE_PASSAGE("__static_call_text_start", "__static_call_text_end")

PIBE_VM_EXIT("vmx_vmexit")
PIBE_VM_EXIT("__svm_vcpu_run")
PIBE_VM_EXIT("__svm_sev_es_vcpu_run")

#undef PIBE_PASSAGE
#undef PIBE_VM_EXIT
