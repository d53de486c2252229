# SPDX-License-Identifier: GPL-2.0

# <asm/nospec-branch.h> names a segment that this architecture lacks.
ccflags-y := -D__KERNEL_DS=0

obj-y				+= driver.o operations.o platform.o uaccess.o
obj-$(CONFIG_PIBE_PROFILE)	+= training.o
obj-$(CONFIG_PIBE_HARDEN)	+= thunks.o
obj-$(CONFIG_PIBE_SWITCH)	+= ../../x86/pibe/emit.o ../../x86/pibe/switch.o
