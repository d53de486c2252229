# SPDX-License-Identifier: GPL-2.0

obj-y				+= status.o
obj-$(CONFIG_PIBE_HARDEN)	+= thunks.o select.o patch.o interrupt.o
obj-$(CONFIG_PIBE_SWITCH)	+= emit.o switch.o
