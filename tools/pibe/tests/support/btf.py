# SPDX-License-Identifier: GPL-2.0
"""Read the functions that a kernel or a module describes in BTF."""

import json
from collections import defaultdict
from functools import cache
from typing import NamedTuple

from pibe.support.programs import require, run


class Prototype(NamedTuple):
    id: int
    text: str
    """The types, spelt without ids, so that kernels can be compared.

    The parameters' names are left out. Without LTO, pahole 1.24 may take them from a weak
    definition that was overridden, such as a system call's stub.
    """


def prototypes(path, vmlinux):
    """Return the prototypes of each name in `path`, which is `vmlinux` or one of its modules."""
    own = _types(path, vmlinux)
    types = _types(vmlinux, vmlinux) | own
    found = defaultdict(list)
    for number, each in own.items():
        if each["kind"] == "FUNC":
            found[each["name"]].append(Prototype(number, _spell(types, each["type_id"])))
    return dict(found)


@cache
def _types(path, vmlinux):
    base = () if path == vmlinux else ("--base-btf", vmlinux)
    dump = run([require("bpftool", "bpftool"), "--json", *base, "btf", "dump", "file", path])
    return {each["id"]: each for each in json.loads(dump)["types"]}


def _spell(types, number):
    if number == 0:
        return "void"
    match types[number]:
        case {"kind": "FUNC_PROTO", "params": parameters, "ret_type_id": result}:
            spelt = (_spell(types, each["type_id"]) for each in parameters)
            return f"({', '.join(spelt)}) -> {_spell(types, result)}"
        case {"kind": "FWD", "fwd_kind": kind, "name": name}:
            return f"{kind} {name}"
        case {"kind": kind, "name": "(anon)", "type_id": inner}:
            return f"{kind.lower()} {_spell(types, inner)}"
        case {"kind": kind, "name": name}:
            return f"{kind.lower()} {name}"
