# SPDX-License-Identifier: GPL-2.0

obj-y				:= emit.o apply.o
obj-$(CONFIG_PIBE_KUNIT_TEST)	+= pibe_emit_kunit.o
