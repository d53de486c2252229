# SPDX-License-Identifier: GPL-2.0
#
# What the LTO links need: the LLVM plugin, and the checked profile.

plugin-sources := $(wildcard $(src)/plugin/*.cpp $(src)/plugin/*/*.cpp)
plugin-objs := $(patsubst $(src)/%.cpp,%.o,$(plugin-sources))

# A package of headers takes both as they are, when it rebuilds other host programs.
ifeq ($(KBUILD_EXTMOD),)
always-y += pibe.so
always-$(CONFIG_PIBE_OPTIMIZE) += profile.txt
endif

targets += $(plugin-objs)

ifdef CONFIG_PIBE_PLUGIN
plugin-cxxflags := $(patsubst -I%,-isystem %,$(shell $(PIBE_LLVM_CONFIG) --cxxflags))
endif

# libstdc++ 12 warns about its own std::stable_sort().
plugin-cxxflags += -Wall -Wno-deprecated-declarations -O1 -fPIC
plugin-cxxflags += -I$(src)/plugin

quiet_cmd_plugin_cxx = HOSTCXX $@
      cmd_plugin_cxx = $(HOSTCXX) -Wp,-MMD,$(depfile) $(plugin-cxxflags) $(HOSTCXXFLAGS) -c -o $@ $<

$(obj)/plugin/%.o: $(src)/plugin/%.cpp FORCE
	$(call if_changed_dep,plugin_cxx)

# LLVM's symbols come from the linker that loads the plugin.
quiet_cmd_plugin_ld = HOSTLD  $@
      cmd_plugin_ld = $(HOSTCXX) $(KBUILD_HOSTLDFLAGS) -shared -o $@ $(real-prereqs)

$(obj)/pibe.so: $(addprefix $(obj)/, $(plugin-objs)) FORCE
	$(call if_changed,plugin_ld)

# This runs on every build, and touches its outputs only if they change.
$(obj)/profile.txt: export PIBE_PROFILE_PATH = $(value CONFIG_PIBE_OPTIMIZE_PROFILE)
$(obj)/profile.txt: FORCE
	$(Q)$(PIBE_KBUILD) prepare "$$PIBE_PROFILE_PATH" --srctree $(srctree) \
		--output $@ --header include/generated/pibe-profile.h
