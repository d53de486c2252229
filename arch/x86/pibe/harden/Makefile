# SPDX-License-Identifier: GPL-2.0

obj-y				:= thunks.o select.o patch.o early.o interrupt.o module_check.o
obj-$(CONFIG_X86_KERNEL_IBT)	+= endbr.o endbr_thunks.o
obj-$(CONFIG_BPF_JIT)		+= bpf.o

obj-$(CONFIG_PIBE_KUNIT_TEST)	+= pibe_route_kunit.o pibe_interrupt_kunit.o
obj-$(CONFIG_PIBE_KUNIT_TEST)	+= $(if $(CONFIG_BPF_JIT),pibe_bpf_kunit.o)
