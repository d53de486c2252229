# SPDX-License-Identifier: GPL-2.0
"""Test that a profile still applies after the hot source files have been edited.

The edited files are compiled from copies, and linked with all other objects of the demo's tree.
The link stops after the plugin. Neither the source tree nor the object tree changes.
"""

import json
import random
import re
import shlex
from collections import Counter

import pytest

from pibe.support.programs import require, run, search_path
from pibe_kbuild.profile import format_profile, read_profile
from support.kernel_files import read_plan

# The hot files are the fewest that make this share of the calls.
HOT_SHARE = 0.99
NEW_CALL = "pibe_new_call"


def hot_files(profile):
    """Return the weight of the calls that each hot .c file makes, hottest first."""
    weights = Counter()
    for edge, count in profile.counts.items():
        weights[edge.caller.rpartition(":")[0]] += count
    hot = {}
    for file, weight in weights.most_common():
        if sum(hot.values()) >= HOT_SHARE * weights.total():
            break
        hot[file] = weight
    return {file: weight for file, weight in hot.items() if file.endswith(".c")}


def every_tenth(files, chance):
    """Choose one file from each run of ten, so that the hottest files get their share of edits."""
    return [chance.choice(files[start : start + 10]) for start in range(0, len(files), 10)]


def edit(code, chance):
    """Move every function down, and add a call before a third of the paragraphs in them."""

    def maybe_call(_):
        return (
            f"\n\n\tif (pibe_new_flag)\n\t\t{NEW_CALL}();\n\n"
            if chance.random() < 1 / 3
            else "\n\n"
        )

    body = re.sub(r"\n\n(?=\t(?:if|for|while|switch|return)\b)", maybe_call, code)
    return f"extern int pibe_new_flag;\nvoid {NEW_CALL}(void);\n{body}"


def test_edits_land_inside_functions():
    code = "int f(void)\n{\n\tg();" + "\n\n\tif (a)\n\t\tb();" * 30 + "\n}\n"
    assert 3 < edit(code, random.Random(1)).count(f"\t\t{NEW_CALL}();") < 20


def saved_command(target):
    """Return the command that made `target`, and the list of its sources."""
    record = target.with_name(f".{target.name}.cmd").read_text()
    command, _, sources = record.partition(" := ")[2].partition("\n")
    return command, sources


def write_overlay(source, files, scratch, chance):
    """Return a file that makes Clang see edited copies under the names of the originals."""
    roots = []
    for index, file in enumerate(files):
        copy = scratch / f"{index}.c"
        copy.write_text(edit((source / file).read_text(), chance))
        roots.append({"type": "file", "name": str(source / file), "external-contents": str(copy)})
    overlay = scratch / "overlay.json"
    overlay.write_text(json.dumps({"version": 0, "use-external-names": False, "roots": roots}))
    return overlay


def link_with_edits(source, objects, profile, files, scratch, chance):
    """Link the kernel with edited copies of `files`, and return the plugin's report."""
    overlay = write_overlay(source, files, scratch, chance)
    members = run([require("llvm-ar", "llvm-22"), "t", "vmlinux.a"], cwd=objects).split()
    for index, member in enumerate(members):
        command, sources = saved_command(objects / member)
        if any(f"/{file}" in sources for file in files):
            members[index] = scratch / f"{index}.o"
            compiler, *flags = shlex.split(command.partition(";")[0])
            flags = [flag for flag in flags if not flag.startswith("-Wp,-MMD")]
            flags[flags.index("-o") + 1] = members[index]
            run([require(compiler, "clang-22"), "-w", "-ivfsoverlay", overlay, *flags], cwd=objects)
            assert NEW_CALL.encode() in members[index].read_bytes(), member

    (scratch / "profile").write_bytes(format_profile(profile))
    options = [f"-pibe-root={source}", f"-pibe-root={objects}", f"-pibe-profile={scratch}/profile"]
    options += ["-pibe-vmlinux", "-pibe-size-budget=0", f"-pibe-report={scratch}/plan"]
    linker = re.search(r"ld\.lld .*? -r ", saved_command(objects / "vmlinux.o")[0])[0].split()
    plugin = f"--load-pass-plugin={objects}/scripts/pibe/pibe.so"
    run(
        [
            *("env", f"PATH={search_path()}", f"PIBE_FLAGS={shlex.join(options)}"),
            *(word for word in linker if not word.startswith("--load-pass-plugin")),
            *(plugin, "--lto-emit-llvm", "-o", scratch / "vmlinux.bc", *members),
        ],
        cwd=objects,
    )
    return read_plan(scratch / "plan")


@pytest.mark.profiles
def test_the_weight_outlives_edits_to_a_tenth_of_the_hot_files(
    kernel, objects_of, workspace, tmp_path
):
    profile, chance = read_profile(kernel("pibe").profile), random.Random(1)
    hot = hot_files(profile)
    files = every_tenth(list(hot), chance)
    with objects_of("pibe") as objects:
        plan = link_with_edits(workspace.source, objects, profile, files, tmp_path, chance)

    edited = sum(hot[file] for file in files) / plan["weight"]
    matched = plan["weight-matched"] / plan["weight"]
    print(f"{len(files)} of {len(hot)} files make {edited:.1%} of the calls; {matched:.2%} match")
    assert matched >= 0.9
    # 90% might match even if the edited files lost all their calls, so require half of those too.
    assert 1 - matched <= edited / 2
