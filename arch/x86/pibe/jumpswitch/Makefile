# SPDX-License-Identifier: GPL-2.0

obj-y := branches.o grace.o miss.o stubs.o targets.o
obj-$(CONFIG_BPF_JIT) += programs.o
obj-$(CONFIG_PIBE_KUNIT_TEST) += pibe_jumpswitch_kunit.o
