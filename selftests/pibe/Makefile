# SPDX-License-Identifier: GPL-2.0

ARCH ?= $(shell uname -m)
ifneq ($(filter x86 x86_64,$(ARCH)),)

TEST_GEN_PROGS := live_text_test switches_test controls_test counts_test
TEST_GEN_PROGS += access_test inlined_test lbr_test sampled_text_test sampler_test
# It needs a boot of its own, on which the others cannot run.
TEST_GEN_PROGS_EXTENDED := lockdown_test
TEST_GEN_MODS_DIR := module
EXTRA_CLEAN = $(OUTPUT)/inat-tables.c $(OUTPUT)/*.o

endif

LOCAL_HDRS := $(wildcard *.h) module/pibe_selftest.h
LOCAL_HDRS += $(addprefix ../../../../arch/x86/pibe/,exemptions.h thunk_list.h)

include ../lib.mk

CFLAGS += -O2 -Wall

x86_tools := $(top_srcdir)/tools/arch/x86
insn_objs := $(OUTPUT)/insn.o $(OUTPUT)/inat.o

$(OUTPUT)/controls_test $(OUTPUT)/counts_test: files.c profile.c
$(OUTPUT)/lockdown_test $(OUTPUT)/access_test $(OUTPUT)/inlined_test: files.c
$(OUTPUT)/lbr_test: files.c samples.c
$(OUTPUT)/sampled_text_test $(OUTPUT)/sampler_test: files.c samples.c text.c $(insn_objs)
$(OUTPUT)/sampled_text_test $(OUTPUT)/sampler_test: private CFLAGS += -I$(top_srcdir)/tools/arch/x86/include
$(OUTPUT)/live_text_test $(OUTPUT)/switches_test: files.c text.c thunks.c $(insn_objs)
$(OUTPUT)/switches_test: stubs.c
$(OUTPUT)/live_text_test $(OUTPUT)/switches_test: private CFLAGS += -I$(x86_tools)/include

# The kernel's instruction decoder, built as objtool builds it.
$(insn_objs): $(OUTPUT)/%.o: $(x86_tools)/lib/%.c $(OUTPUT)/inat-tables.c
	$(call msg,CC,,$@)
	$(Q)$(CC) $(CFLAGS) -I$(top_srcdir)/tools/include -I$(x86_tools)/include -I$(OUTPUT) \
		-c $< -o $@

$(OUTPUT)/inat-tables.c: $(x86_tools)/tools/gen-insn-attr-x86.awk $(x86_tools)/lib/x86-opcode-map.txt
	$(call msg,GEN,,$@)
	$(Q)awk -f $^ > $@

.DELETE_ON_ERROR:
