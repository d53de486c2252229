#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Run objtool without --link, which asks for a list of returns to patch at boot.
# Here they are linked straight to PIBE's thunk.

arguments=()
for argument; do
	[ "$argument" = --link ] || arguments+=("$argument")
done
exec tools/objtool/objtool "${arguments[@]}"
