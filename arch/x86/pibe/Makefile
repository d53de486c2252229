# SPDX-License-Identifier: GPL-2.0

obj-y					+= status.o
obj-$(CONFIG_PIBE_GATES)		+= gates.o
obj-$(CONFIG_PIBE_HARDEN)		+= harden/
obj-$(CONFIG_PIBE_STUBS)		+= switch/
obj-$(CONFIG_PIBE_JUMPSWITCH)		+= jumpswitch/
obj-$(CONFIG_PIBE_PROFILE_SAMPLER)	+= sampler/
