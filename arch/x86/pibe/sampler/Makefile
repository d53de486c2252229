# SPDX-License-Identifier: GPL-2.0

# The plugin sees only what goes through LTO, and must not count the profiler.
ccflags-remove-y := $(CC_FLAGS_LTO)

obj-y := code.o event.o guests.o
