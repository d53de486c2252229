# SPDX-License-Identifier: GPL-2.0

KDIR ?= /lib/modules/$(shell uname -r)/build

# As elsewhere in kselftest, a missing build tree does not stop the other suites.
modules clean:
ifneq ($(wildcard $(KDIR)),)
	$(Q)$(MAKE) -C $(KDIR) M=$(CURDIR) $@
endif

.PHONY: modules clean
