# SPDX-License-Identifier: GPL-2.0
"""Test that a live patch waits for a kernel thread inside a copy, and not for one just outside.

Real tasks seldom sleep in a slow path or at the very edge of a copy, so the module in data/naps/
has a thread for each such place. The baseline runs it too, to show that stock Linux agrees.
"""

import re
import shutil
from itertools import product

import pytest

from pibe.support.programs import run, search_path
from support import live_patches
from support.guest_scripts import TRACEFS
from support.paths import DATA
from support.selftests import as_text

pytestmark = pytest.mark.fleet

SOURCES = DATA / "naps"
PLACES = re.findall(r"^\t(\w+),$", (SOURCES / "naps.h").read_text(), re.MULTILINE)
# The functions that are unfinished at a place, by the first word of its name.
UNFINISHED = {
    "OUTER": {"outer"},
    "MIDDLE": {"outer", "middle"},
    "INNER": {"outer", "middle", "inner"},
}
FUNCTIONS = ["outer", "middle", "inner"]
# The threads fall asleep while one of these is traced, and so enter it by a real call.
TRACED = ["nap_if", *FUNCTIONS]

ROUND = f"""
mount -t tracefs tracefs {TRACEFS}
insmod /naps.ko
threads=$(for place in $(seq 0 {len(PLACES) - 1}); do echo /proc/$(pidof nap-$place); done)
set_asleep() {{ echo $1 >/sys/module/naps/parameters/asleep; sleep 1; }}
round() {{
    echo $1:mod:naps >{TRACEFS}/set_ftrace_filter
    echo function >{TRACEFS}/current_tracer
    set_asleep 1
    echo nop >{TRACEFS}/current_tracer
    for thread in $threads; do echo $(cut -d' ' -f2 $thread/stack); done >/out/$1-$2.stacks

    start_patch object=naps function=$2
    sleep 20
    for thread in $threads; do cat $thread/patch_state; done >/out/$1-$2.states
    set_asleep 0
    await '! in_transition'
    revert_patch
}}
"""


@pytest.fixture(scope="module")
def rounds(kernel, objects_of, workspace, tmp_path_factory):
    """For each kernel, the files of a guest that has patched each function in each way."""

    def on(name):
        directory = shutil.copytree(SOURCES, tmp_path_factory.mktemp(name), dirs_exist_ok=True)
        with objects_of(name) as objects:
            assert (objects / ".config").read_text() == kernel(name).config.read_text()
            tree = "-C", workspace.source, f"O={objects}", "LLVM=1"
            module = f"M={directory}", f"pibe-profile={directory}/naps.profile", "modules"
            run(["env", "-i", f"PATH={search_path()}", "make", *tree, *module])
        script = ROUND + "".join(f"round {a} {b}\n" for a, b in product(TRACED, FUNCTIONS))
        result = live_patches.boot(kernel(name), script, {"naps.ko": directory / "naps.ko"})
        return as_text(result.files)

    return {name: on(name) for name in ("fleet-baseline", "fleet")}


def by_place(text):
    return dict(zip(PLACES, text.splitlines(), strict=True))


def test_the_threads_sleep_in_copies_and_slow_paths(rounds):
    for place, stack in by_place(rounds["fleet"]["nap_if-inner.stacks"]).items():
        frames = re.findall(r"([\w.]+)\+", stack)
        function, _, where = place.lower().partition("_")
        assert not {"middle", "inner"} & set(frames), place
        assert any(f"{function}.part.slow" in frame for frame in frames) == (where == "slow"), place


@pytest.mark.parametrize("name", ["fleet-baseline", "fleet"])
@pytest.mark.parametrize("traced", TRACED)
@pytest.mark.parametrize("patched", FUNCTIONS)
def test_only_the_threads_inside_hold_up_a_patch(rounds, name, traced, patched):
    """The guest has also checked that the transition ends once the threads have left."""
    states = by_place(rounds[name][f"{traced}-{patched}.states"])
    assert states == {
        place: "0" if patched in UNFINISHED[place.partition("_")[0]] else "1" for place in PLACES
    }
