#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
#
# restore-names.sh OUTPUT INPUT...
#
# LTO tells static symbols of one name apart by a number, as in foo.123. Take it
# off again in OUTPUT, which was linked from the INPUTs. The compiler adds such
# numbers too, so only a name that no input has is taken to be LTO's.
#
# NM and PIBE_OBJCOPY are LLVM's: GNU objcopy refuses to give one name to
# several symbols.
set -eu

output=$1
shift
list=$output.names
trap 'rm -f "$list.before" "$list.after" "$list"' EXIT

"$NM" --just-symbol-name --defined-only --no-sort --quiet "$@" >"$list.before"
"$NM" --just-symbol-name --defined-only --no-sort --quiet "$output" >"$list.after"

awk 'FILENAME == ARGV[1] { known[$0]; next }
!seen[$0]++ {
	name = $0
	prefix = suffix = ""
	# The padding before a function and its slow paths are named after it.
	if (match(name, /^__(pfx|cfi)_/)) {
		prefix = substr(name, 1, RLENGTH)
		name = substr(name, RLENGTH + 1)
	}
	if (match(name, /\.part\.slow/)) {
		suffix = substr(name, RSTART)
		name = substr(name, 1, RSTART - 1)
	}
	if (!(name in known) && sub(/\.[0-9]+$/, "", name) && name in known)
		print $0, prefix name suffix
}' "$list.before" "$list.after" >"$list"

# LTO has also hidden every global, which the last link would make local. kallsyms
# could then not tell a function from a weak alias, and might list the alias.
"$PIBE_OBJCOPY" --redefine-syms="$list" --wildcard --set-symbol-visibility='*=default' "$output"
