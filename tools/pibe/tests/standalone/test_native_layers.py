# SPDX-License-Identifier: GPL-2.0
"""Test that the includes of the kernel's C and of the plugin point one way."""

import re

import pytest

from support.paths import REPOSITORY

# For each tree, its layers from the bottom up. A file may include from its own folder and from
# lower layers, but not from another folder of its own layer. "*.h" and the like stand for the
# files at the top of the tree.
LAYERS = {
    "kernel/pibe": ["common", "counters sampler jumpswitch tracing", "*.h", "*.c"],
    "arch/x86/pibe": ["*.h", "switch", "harden", "jumpswitch sampler", "*.c"],
    "scripts/pibe/plugin": [
        *("Support", "Rules", "Profile", "Output", "Transform", "Policy"),
        *("*.h", "*.cpp"),
    ],
}


def part_of(file, root):
    folder, *rest = file.relative_to(root).parts
    return folder if rest else f"*{file.suffix}"


def wrong_includes(root, layers):
    """Return "FILE: HEADER" for each include under `root` that breaks the order of `layers`."""
    rank = {part: height for height, layer in enumerate(layers) for part in layer.split()}
    wrong = []
    for file in sorted(root.rglob("*")):
        if file.suffix not in {".c", ".h", ".S", ".cpp"} or part_of(file, root) == "test":
            continue
        own = part_of(file, root)
        assert own in rank, f"{file} is in no layer"
        for name in re.findall(r'^#include "(.+)"', file.read_text(), re.MULTILINE):
            candidates = ((folder / name).resolve() for folder in (file.parent, root))
            header = next((each for each in candidates if each.is_file()), None)
            if header is None or not header.is_relative_to(root):
                continue
            other = part_of(header, root)
            if other != own and rank[other] >= rank[own]:
                wrong.append(f"{file.relative_to(root)}: {name}")
    return wrong


@pytest.mark.parametrize("tree", LAYERS)
def test_includes_point_one_way(tree):
    root = (REPOSITORY / tree).resolve()
    assert root.is_dir()
    assert wrong_includes(root, LAYERS[tree]) == []


def test_an_include_that_points_up_or_sideways_is_found(tmp_path):
    for file, header in [
        ("low/a.h", "left/b.h"),
        ("left/b.h", "../right/c.h"),
        ("right/c.h", "../low/a.h"),
    ]:
        (tmp_path / file).parent.mkdir()
        (tmp_path / file).write_text(f'#include "{header}"\n')
    assert wrong_includes(tmp_path.resolve(), ["low", "left right"]) == [
        "left/b.h: ../right/c.h",
        "low/a.h: left/b.h",
    ]
