# SPDX-License-Identifier: GPL-2.0
"""Write pprof's format: the message perftools.profiles.Profile, in gzip."""

from collections import defaultdict
from itertools import count
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

from pibe.profiles.output import compress
from pibe.profiles.stacks import Function, count_stacks
from pibe.support.errors import PibeError
from pibe_kbuild.dispatch import printable
from pibe_kbuild.profile import Profile

_MAX_TOTAL = 2**63 - 1

# The fields that we fill, with their numbers and types. A list stands for a repeated field.
# Declaring them here spares the package generated code, which is tied to one protobuf release.
_MESSAGES: dict[str, dict[str, tuple[int, str | list[str]]]] = {
    "Profile": {
        "sample_type": (1, ["ValueType"]),
        "sample": (2, ["Sample"]),
        "mapping": (3, ["Mapping"]),
        "location": (4, ["Location"]),
        "function": (5, ["Function"]),
        "string_table": (6, ["string"]),
        "comment": (13, ["int64"]),
    },
    "ValueType": {"type": (1, "int64"), "unit": (2, "int64")},
    "Sample": {"location_id": (1, ["uint64"]), "value": (2, ["int64"]), "label": (3, ["Label"])},
    "Label": {"key": (1, "int64"), "str": (2, "int64")},
    "Mapping": {"id": (1, "uint64"), "filename": (5, "int64"), "has_functions": (7, "bool")},
    "Location": {"id": (1, "uint64"), "mapping_id": (2, "uint64"), "line": (4, ["Line"])},
    "Line": {"function_id": (1, "uint64")},
    "Function": {"id": (1, "uint64"), "name": (2, "int64"), "filename": (4, "int64")},
}


def _new_message() -> Any:
    schema = descriptor_pb2.FileDescriptorProto(name="pprof.proto", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = schema.message_type.add(name=message_name)
        for name, (number, declared) in fields.items():
            field = message.field.add(name=name, number=number)
            field.label = field.LABEL_OPTIONAL
            if isinstance(declared, list):
                field.label, declared = field.LABEL_REPEATED, declared[0]
            if declared in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, declared
            else:
                field.type = field.Type.Value(f"TYPE_{declared.upper()}")
    return message_factory.GetMessages([schema])["Profile"]()


def _numbering(first: int) -> defaultdict[Any, int]:
    """Return a table that gives each new key the next number."""
    return defaultdict(count(first).__next__)


def format_pprof(profile: Profile) -> bytes:
    if sum(profile.counts.values()) > _MAX_TOTAL:
        raise PibeError(
            f"{profile.path}: the counts add up to more than pprof's 63 bits; scale them down"
        )
    strings: dict[str, int] = _numbering(first=1)  # the empty string is number 0
    strings[""] = 0
    functions: dict[Function, int] = _numbering(first=1)
    locations: dict[tuple[Function, ...], int] = _numbering(first=1)

    message = _new_message()
    message.sample_type.add(type=strings["calls"], unit=strings["count"])
    # With has_functions, pprof does not look for a binary to take symbols from.
    message.mapping.add(id=1, filename=strings["vmlinux"], has_functions=True)
    for key, values in ("kernel", profile.kernels), ("source", profile.sources):
        message.comment.extend(strings[printable(f"{key} {value}")] for value in sorted(values))

    # Both a sample's locations and a location's inlined functions go from the inside out.
    for stack, calls in count_stacks(profile):
        site = (*reversed(stack.inlined), stack.caller)
        sample = message.sample.add(
            location_id=[locations[(stack.callee,)], locations[site]], value=[calls]
        )
        sample.label.add(key=strings["kind"], str=strings[stack.kind])
    for frames, location_id in locations.items():
        location = message.location.add(id=location_id, mapping_id=1)
        for function in frames:
            location.line.add(function_id=functions[function])
    for (name, file), function_id in functions.items():
        message.function.add(id=function_id, name=strings[name], filename=strings[file])
    message.string_table.extend(strings)
    return compress(message.SerializeToString())
