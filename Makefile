# SPDX-License-Identifier: GPL-2.0

PIBE_BUILD ?= build
override PIBE_BUILD := $(abspath $(PIBE_BUILD))
export PIBE_BUILD
export PATH := $(PIBE_BUILD)/venv/bin:/usr/lib/llvm-22/bin:$(PATH)
# Only from the command line, since other projects put LINUX into the environment.
ifeq ($(origin LINUX),command line)
export PIBE_LINUX := $(value LINUX)
endif
MAKEFLAGS += --no-print-directory

bin := $(PIBE_BUILD)/venv/bin
tarball := /usr/src/linux-source-6.12.tar.xz
stock := $(PIBE_BUILD)/lint-tools
stock-files := Makefile $(addprefix scripts/,checkpatch.pl const_structs.checkpatch spelling.txt) \
	$(addprefix Documentation/,conf.py docutils.conf images sphinx sphinx-static)

find = $(sort $(shell find $(1) -type f -regextype egrep -regex '.*\.($(2))'))
lab := tools/pibe/pibe/lab
bench-sources := $(wildcard tools/pibe/tests/data/*.c) $(call find,$(lab)/bench $(lab)/workloads,[ch])
hooks := $(wildcard arch/x86/include/asm/pibe*.h) include/asm-generic/pibe.lds.h include/linux/pibe_stub.h
macro-lists := arch/x86/pibe/exemptions.h arch/x86/pibe/thunk_list.h arch/x86/pibe/sampler/landmarks.h
shims := tools/pibe/pibe/cost/timer/kernel.h
kernel-sources = Kconfig.pibe $(lab)/kernels/native/um/Kconfig \
	$(filter-out $(bench-sources) $(hooks) $(macro-lists), \
		$(call find,arch include kernel selftests scripts/pibe/objtool $(lab),[chS]))
plugin := $(PIBE_BUILD)/obj/thunks/scripts/pibe/pibe.so
plugin-sources := $(wildcard scripts/pibe/plugin/*.cpp scripts/pibe/plugin/*/*.cpp)
plugin-headers := $(filter-out scripts/pibe/plugin/test/%,$(call find,scripts/pibe/plugin,h))
shell-scripts = .ci/run $(call find,scripts selftests tools,sh)

tidy-targets := $(addprefix tidy/,$(plugin-sources))
lint-targets := ruff mypy imports checkpatch clang-format shellcheck manual $(tidy-targets)

full-targets := $(addprefix test-,packages report defences profiles sampling jumpswitch apps debug llvm19 tracing fleet upstream defconfig)

.PHONY: help setup setup-full demo bench-native bench-peers bench-paper bench-tracing test test-full lint lit differential pytest releases
.PHONY: $(lint-targets) $(full-targets)

help:
	@echo 'make demo            build, profile, optimise, verify and compare a small kernel'
	@echo 'make bench-native    time system calls on this CPU, in User-Mode Linux'
	@echo 'make bench-peers     count and time PIBE beside LLVM PGO, the paper and JumpSwitches'
	@echo 'make bench-paper     repeat the evaluation of the PIBE paper'
	@echo 'make bench-tracing   count what it costs that tracers see every call'
	@echo 'make manual          the manual as HTML, by the Sphinx set-up of the kernel'
	@echo 'make lint            style, types and the manual; builds no kernel'
	@echo 'make test            the demo, lint, and every test that needs no other kernel'
	@echo 'make differential    10,000 generated programs, with and without the optimiser'
	@echo 'make test-full       each target below, unless it has passed and nothing has changed'
	@echo 'make test-packages   Debian packages of the kernel, and pibe installed by pip'
	@echo 'make test-report     the page of pibe report, in Chromium'
	@echo 'make test-defences   each defence alone'
	@echo 'make test-profiles   misleading, reordered and aged profiles'
	@echo 'make test-sampling   kernels built from sampled profiles'
	@echo 'make test-jumpswitch switches that are learned at run time'
	@echo 'make test-apps       real programs, on PIBE and its peers'
	@echo 'make test-debug      KASAN, lockdep, full preemption and -Os, built by LLVM 19'
	@echo 'make test-llvm19     the plugin under LLVM 19: its lit tests, and its work on that kernel'
	@echo 'make test-tracing    ftrace, kprobes, BPF, live patches, kCFI and IBT'
	@echo 'make test-fleet      tracers and live patches see the same calls as on stock Linux'
	@echo 'make test-upstream   stock kselftests, KUnit and stress-ng, with and without PIBE'
	@echo 'make test-defconfig  x86-64 defconfig, end to end'
	@echo
	@echo 'Each installs the packages that it lacks, and works in PIBE_BUILD=$(PIBE_BUILD)'
	@echo 'LINUX=PATH builds from that tarball or tree, now and later (at first: $(tarball))'

setup:
	@tools/setup.sh

setup-full:
	@tools/setup.sh --full

demo: setup
	@$(bin)/pibe demo

bench-native: setup
	@$(bin)/pibe bench --native

# LLVM's PGO has no User-Mode kernel, so it is only counted.
bench-peers: peers := $(addprefix --kernel ,defended paper call-switches jumpswitch pibe)
bench-peers: setup
	@$(bin)/pibe bench $(peers) --kernel llvm-pgo
	@$(bin)/pibe bench $(peers) --native

bench-paper: setup
	@$(bin)/pibe bench --paper

bench-tracing: setup-full
	@$(bin)/pibe bench --tracing

# Lint and the unpacking of releases run under nice, in the time that the demo's links leave idle.
test:
	$(MAKE) -j2 demo lint releases
	$(MAKE) lit pytest

test-full: setup-full
	@$(bin)/python tools/pibe/tests/run_entries.py --resume

$(full-targets): test-%: setup-full
	@$(bin)/python tools/pibe/tests/run_entries.py $*

releases: setup
	nice $(bin)/python tools/pibe/tests/support/stock_trees.py

lit: setup
	$(bin)/lit -sv scripts/pibe/plugin/test --param build=$(PIBE_BUILD)/lit \
		--param plugin=$(plugin)

differential: setup
	$(bin)/python -B scripts/pibe/plugin/test/differential/compare.py --plugin=$(plugin) --count=10000

# A file's tests stay in one process, since they share the guests that its fixtures boot.
pytest: setup
	$(bin)/pytest --numprocesses=logical --maxprocesses=8 --dist=loadfile --durations=15

lint: $(lint-targets)
$(lint-targets): setup

ruff:
	nice $(bin)/ruff check scripts selftests tools
	nice $(bin)/ruff format --check scripts selftests tools

mypy:
	nice $(bin)/mypy

imports:
	nice $(bin)/lint-imports --no-cache

# A copy of its own, so that lint does not wait for a kernel tree.
$(stock): | setup
	rm -rf $@.partial && mkdir -p $@.partial
	nice tar -xf $(tarball) -C $@.partial --no-same-owner --strip-components=1 \
		$(addprefix linux-source-6.12/,$(stock-files))
	mv -T $@.partial $@

# The kernel's extensions also warn of missing programs, which only other pages and PDF need.
manual: copy := $(PIBE_BUILD)/manual
manual: $(stock)
	rm -rf $(copy) && cp -r $(stock) $(copy) && cp -r Documentation $(copy)
	printf '%s\n' '.. toctree::' '' '   pibe' >$(copy)/Documentation/index.rst
	srctree=$(copy) nice $(bin)/sphinx-build --quiet --warning-file=$(copy)/warnings \
		$(copy)/Documentation $(copy)/html
	! grep -E 'WARNING|ERROR|CRITICAL' $(copy)/warnings | grep -Ev '(dot|inkscape)\(1\)'

run-checkpatch := nice $(stock)/scripts/checkpatch.pl --no-tree --terse --no-summary --show-types --file

# checkpatch takes the hooks' linker script, assembly and attributes for C, and expects an
# X-macro's empty default to use its arguments. The collector is not kernel code.
checkpatch: $(stock)
	$(run-checkpatch) $(kernel-sources)
	$(run-checkpatch) --ignore BRACKET_SPACE,COMPLEX_MACRO,MACRO_ARG_UNUSED \
		--ignore MULTISTATEMENT_MACRO_USE_DO_WHILE,SPACING,TRAILING_SEMICOLON $(hooks)
	$(run-checkpatch) --ignore MACRO_ARG_UNUSED $(macro-lists)
	$(run-checkpatch) --ignore ENOSYS,STRCPY,VOLATILE $(wildcard tools/pibe/pibe/collector/*.[ch])
	$(run-checkpatch) $(filter-out $(shims),$(call find,tools/pibe/pibe/cost,[chS]|inc))
	$(run-checkpatch) --ignore COMPLEX_MACRO,EXPORT_SYMBOL,MACRO_ARG_UNUSED,SPACING $(shims)

clang-format:
	nice clang-format-22 --dry-run --Werror $(plugin-sources) $(plugin-headers) $(bench-sources)
	nice clang-format-22 --dry-run --Werror --style=LLVM $(wildcard $(lab)/kernels/*.cpp)

shellcheck:
	nice shellcheck $(shell-scripts)

# libstdc++ 12's stable_sort() calls a function that it has deprecated itself.
$(tidy-targets): tidy/%:
	nice clang-tidy-22 --quiet --warnings-as-errors='*' $* -- -Wno-deprecated-declarations \
		-Iscripts/pibe/plugin \
		$(patsubst -I%,-isystem %,$(shell llvm-config-22 --cxxflags))
