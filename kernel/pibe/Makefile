# SPDX-License-Identifier: GPL-2.0

# The plugin sees only what goes through LTO, and must not count the profiler.
ccflags-remove-y := $(CC_FLAGS_LTO)

# For compat.h.
pibe-if-declared = $(if $(shell grep -l '$(1)' $(srctree)/include/linux/$(2)),-DPIBE_HAVE_$(3))
ccflags-y := $(call pibe-if-declared,register_syscore\b,syscore_ops.h,SYSCORE_DATA) \
	     $(call pibe-if-declared,perf_allow_kernel.struct,perf_event.h,PERF_CHECK_ATTR)

# count.o runs ahead of every indirect call, so it must call nothing itself.
KASAN_SANITIZE_count.o := n
KCSAN_SANITIZE_count.o := n
KMSAN_SANITIZE_count.o := n
UBSAN_SANITIZE_count.o := n
KCOV_INSTRUMENT_count.o := n
GCOV_PROFILE_count.o := n
CFLAGS_REMOVE_count.o := $(CC_FLAGS_FTRACE)
CFLAGS_count.o := -fno-stack-protector -DDISABLE_BRANCH_PROFILING

obj-y := status.o
obj-$(CONFIG_DEBUG_FS) += debugfs.o
obj-$(CONFIG_PIBE_OPTIMIZE) += inlined.o tracers.o
obj-$(CONFIG_PIBE_PROFILE) += control.o edges.o snapshot.o

ifdef CONFIG_PIBE_JUMPSWITCH
obj-y += learned.o learner.o
obj-$(CONFIG_DEBUG_FS) += control.o edges.o jumpswitch_fs.o snapshot.o
endif

ifdef CONFIG_PIBE_PROFILE_COUNTERS
obj-y += count.o counters.o link.o profile.o profile_fs.o table.o
obj-$(CONFIG_MODULES) += module.o
obj-$(CONFIG_PIBE_KUNIT_TEST) += pibe_profile_kunit.o
endif

ifdef CONFIG_PIBE_PROFILE_SAMPLER
obj-y += objects.o sampler.o sampler_events.o sampler_fs.o samples.o
obj-$(CONFIG_MODULES) += sampler_module.o
obj-$(CONFIG_PIBE_KUNIT_TEST) += pibe_sampler_kunit.o
endif
