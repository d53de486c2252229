# SPDX-License-Identifier: GPL-2.0

# <asm/nospec-branch.h> names a segment that this architecture lacks.
ccflags-y := -D__KERNEL_DS=0

obj-y				+= driver.o operations.o platform.o uaccess.o
obj-$(CONFIG_PIBE_PROFILE)	+= training.o
obj-$(CONFIG_PIBE_HARDEN)	+= defences.o thunks.o
obj-$(CONFIG_PIBE_STUBS)	+= patching.o ../../x86/pibe/switch/emit.o ../../x86/pibe/switch/apply.o
obj-$(CONFIG_PIBE_JUMPSWITCH)	+= decoder.o miss.o
obj-$(CONFIG_PIBE_JUMPSWITCH)	+= $(addprefix ../../x86/pibe/jumpswitch/, branches.o grace.o stubs.o targets.o)

quiet_cmd_inat_tables = GEN     $@
      cmd_inat_tables = $(AWK) -f $^ > $@

$(obj)/inat-tables.c: $(addprefix $(srctree)/arch/x86/, tools/gen-insn-attr-x86.awk lib/x86-opcode-map.txt)
	$(call cmd,inat_tables)

$(obj)/decoder.o: $(obj)/inat-tables.c
CFLAGS_decoder.o := -I$(obj)
clean-files := inat-tables.c
