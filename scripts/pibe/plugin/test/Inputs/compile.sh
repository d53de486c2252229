#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# compile.sh TEST DIRECTORY [CFLAGS...]
#
# Split a test into its files, and compile the C among them as kbuild would.
# Files named profile* may align their columns with spaces.
set -eu
shopt -s globstar nullglob

inputs=$(dirname "$0")
rm -rf "$2"
split-file "$1" "$2"
cd "$2"
shift 2

for profile in profile*; do
	sed -i -E '/^#/!s/ +/\t/g' "$profile"
done

for source in **/*.c; do
	clang "@$inputs/kernel.flags" -include "$inputs/kernel.h" "$@" \
		-c "$source" -o "${source%.c}.o"
done
llvm-link ./**/*.o -o all.bc
