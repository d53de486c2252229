# SPDX-License-Identifier: GPL-2.0

# The plugin sees only what goes through LTO, and must not count the profiler.
ccflags-remove-y := $(CC_FLAGS_LTO)

# For common/compat.h.
pibe-if-declared = $(if $(shell grep -l '$(1)' $(srctree)/include/linux/$(2)),-DPIBE_HAVE_$(3))
ccflags-y := $(call pibe-if-declared,register_syscore\b,syscore_ops.h,SYSCORE_DATA) \
	     $(call pibe-if-declared,perf_allow_kernel.struct,perf_event.h,PERF_CHECK_ATTR)

# count.o runs ahead of every indirect call, so it must call nothing itself.
KASAN_SANITIZE_counters/count.o := n
KCSAN_SANITIZE_counters/count.o := n
KMSAN_SANITIZE_counters/count.o := n
UBSAN_SANITIZE_counters/count.o := n
KCOV_INSTRUMENT_counters/count.o := n
GCOV_PROFILE_counters/count.o := n
CFLAGS_REMOVE_counters/count.o := $(CC_FLAGS_FTRACE)
CFLAGS_counters/count.o := -fno-stack-protector -DDISABLE_BRANCH_PROFILING

obj-y := status.o
obj-$(CONFIG_DEBUG_FS) += debugfs.o common/access.o
obj-$(CONFIG_PIBE_PROFILE) += common/edges.o common/snapshot.o

ifdef CONFIG_PIBE_OPTIMIZE
obj-$(CONFIG_DEBUG_FS) += tracing/inlined.o
endif

ifdef CONFIG_PIBE_GATES
obj-y += tracing/gates.o tracing/tables.o
obj-$(CONFIG_LIVEPATCH) += tracing/stacks.o
endif

ifdef CONFIG_PIBE_JUMPSWITCH
obj-y += jumpswitch/arms.o jumpswitch/learner.o
obj-$(CONFIG_DEBUG_FS) += common/edges.o common/snapshot.o jumpswitch/files.o
endif

ifdef CONFIG_PIBE_PROFILE_COUNTERS
obj-y += $(addprefix counters/, count.o arrays.o link.o profile.o files.o table.o)
obj-$(CONFIG_MODULES) += counters/module.o
obj-$(CONFIG_PIBE_KUNIT_TEST) += counters/pibe_profile_kunit.o
endif

ifdef CONFIG_PIBE_PROFILE_SAMPLER
obj-y += $(addprefix sampler/, objects.o sampler.o events.o files.o samples.o)
obj-$(CONFIG_MODULES) += sampler/module.o
obj-$(CONFIG_PIBE_KUNIT_TEST) += sampler/pibe_sampler_kunit.o
endif
