# SPDX-License-Identifier: GPL-2.0
"""Test how the resolver turns branch records into the edges of a profile.

Each kind of branch must give the edge that the counters would count, or no edge at all.
"""

import ctypes
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pibe.image import patches
from pibe.image.binary import Binary
from pibe.image.code import Flow, Instruction
from pibe.image.frames import Frame, Mark, decode_discriminator
from pibe.image.space import AddressSpace
from pibe.sampling import perf_text
from pibe.sampling.blocks import find_blocks
from pibe.sampling.copies import Copy, Passage, count_copies
from pibe.sampling.entries import EntryCounter
from pibe.sampling.resolver import Resolver
from pibe.sampling.samples import UNKNOWN, Samples
from pibe.sampling.windows import Windows, fold
from pibe.support.errors import PibeError
from pibe.support.programs import require, run
from pibe_kbuild.profile import Edge
from support import tiny_kernel
from support.paths import REPOSITORY
from support.tiny_kernel import brstack

LEAF, OTHER_LEAF = "fs/dir.c:leaf", "mm/dir.c:other_leaf"
USER = 0x40_1000


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return tiny_kernel.build(tmp_path_factory.mktemp("tiny"))


def edges(image, *windows):
    space, samples = AddressSpace(Binary(image.path)), Samples("test")
    fold(space, as_windows(windows), samples)
    return Resolver(space).profile(samples).counts


def as_windows(windows):
    records = np.array([record for window in windows for record in window], np.uint64)
    follows = [index > 0 for window in windows for index in range(len(window))]
    return Windows(records[:, 0], records[:, 1], np.array(follows))


def edge(caller, callee, kind, place="2"):
    return Edge(f"init/main.c:{caller}", callee, place, kind)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"objects": "linux", "relative": True},
        {"objects": "linux/build", "relative": True},
        {"objects": "linux/build"},
        {"debug": ["-gdwarf-4"]},
        {"debug": ["-gdwarf-5", "-gz"], "objects": "linux/build", "relative": True},
        {"compiler": "gcc", "debug": ["-gdwarf-4"]},
        {"compiler": "gcc", "debug": ["-gdwarf-5"], "objects": "linux", "relative": True},
    ],
    ids=str,
)
def test_names_and_places_are_the_same_however_the_kernel_was_built(tmp_path, options):
    image = tiny_kernel.build(tmp_path, **options)
    text = brstack([image.call("start_kernel", "other_leaf")], [image.call("start_kernel", "leaf")])
    resolver, samples = perf_text.read(text.splitlines(), "text", image.path, [])
    assert resolver.profile(samples).counts == {
        edge("start_kernel", OTHER_LEAF, "direct"): 1,
        edge("start_kernel", LEAF, "direct", "3>include/tiny.h:wrapper:2"): 1,
    }


def test_static_functions_of_one_name_keep_their_files(tiny):
    calls = [tiny.functions[f"{directory}_user"] for directory in ("fs", "mm")]
    records = [
        (address, int(text.split()[1], 16))
        for listing in calls
        for address, text in listing
        if text.startswith("call")
    ]
    assert edges(tiny, records[:1], records[:1], records[1:]) == {
        Edge("fs/dir.c:fs_user", "fs/dir.c:twin", "2", "direct"): 2,
        Edge("mm/dir.c:mm_user", "mm/dir.c:twin", "2", "direct"): 1,
    }


@pytest.mark.parametrize("visibility", ["default", "hidden"], ids=["without LTO", "as with LTO"])
def test_a_module_is_linked_to_global_functions_only(tmp_path, visibility):
    image = tiny_kernel.build(tmp_path, flags=[f"-fvisibility={visibility}"])
    space = AddressSpace(Binary(image.path))
    assert (space.address_of("leaf"), space.address_of("twin")) == (image.start("leaf"), None)


def test_an_indirect_call_is_the_same_edge_by_every_route(tiny):
    site, leaf = tiny.find("indirect"), tiny.start("leaf")
    stub, its_thunk = tiny.start("__pibe_switches_start"), 0xFFFF_FFFF_C000_0020
    safe_ret = tiny.start("srso_alias_safe_ret")
    routes = [
        tiny.retpoline(site, leaf),
        [(site, leaf)],
        [(site + 3, leaf)],  # after the LFENCE that the kernel patched in
        [(site, stub), (stub + 7, stub + 20), (stub + 40, leaf)],
        [(site, stub), *tiny.retpoline(stub + 50, leaf)],
        [(site, its_thunk), (its_thunk, leaf)],
        [(site, safe_ret), (safe_ret, leaf)],
    ]
    assert edges(tiny, *routes) == {edge("indirect", LEAF, "indirect"): len(routes)}


def test_the_target_of_an_its_thunk_whose_record_perf_discarded(tiny):
    site, its_thunk = tiny.find("indirect"), 0xFFFF_FFFF_C000_0020
    leaving = (tiny.find("leaf", "jmp"), tiny.start("__x86_return_thunk"))
    # The second window ends too early to show a target, not even an unknown one.
    assert edges(tiny, [(site, its_thunk), leaving], [(site, its_thunk)]) == {
        edge("indirect", LEAF, "indirect"): 1
    }
    program = its_thunk + 0x1000
    assert edges(tiny, [(site, program), (program + 9, program + 20), leaving]) == {
        edge("indirect", "[unknown]", "indirect"): 1
    }


def test_what_precedes_a_vm_exit_may_be_a_guests(tiny):
    of_guest, of_host = tiny.call("fill", "memset"), tiny.call("start_kernel", "other_leaf")
    vm_exit = tiny.start("__svm_vcpu_run")
    windows = [
        [of_guest, (vm_exit, of_host[0]), of_guest, (vm_exit, of_host[0]), of_host],
        [of_host],
        [of_guest, (of_guest[1], vm_exit)],
    ]
    assert edges(tiny, *windows) == {edge("start_kernel", OTHER_LEAF, "direct"): 2}
    assert edges(tiny, windows[-1]) == {}


def test_half_a_retpoline_is_not_joined_to_the_next_window(tiny):
    records = tiny.retpoline(tiny.find("indirect"), tiny.start("leaf"))
    assert edges(tiny, records[:2], records[2:]) == {}


def test_a_target_in_no_file_is_unknown(tiny):
    program = 0xFFFF_FFFF_C000_1000
    assert edges(tiny, [(tiny.find("indirect"), program)]) == {
        edge("indirect", "[unknown]", "indirect"): 1
    }
    resolver = Resolver(AddressSpace(Binary(tiny.path)))
    assert resolver.edges([(UNKNOWN, tiny.start("leaf"))]) == {}


def test_a_tracer_is_no_callee_and_fits_however_it_is_patched(tiny):
    assert edges(tiny, [(tiny.find("indirect"), tiny.start("return_to_handler"))]) == {}
    code = Resolver(AddressSpace(Binary(tiny.path))).code
    assert code.can_take(tiny.find("ftrace_caller"), tiny.start("other_leaf"))
    assert not code.can_take(tiny.find("from_assembly"), tiny.start("other_leaf"))


def test_tail_calls(tmp_path):
    image = tiny_kernel.build(tmp_path, debug=["-g", "-Os"])
    conditional = image.find("tail", r"^j(?!mp).*<leaf>"), image.start("leaf")
    indirect = image.retpoline(image.find("indirect_tail", "jmp"), image.start("other_leaf"))
    counts = edges(image, [conditional], indirect)
    assert counts.pop(edge("indirect_tail", OTHER_LEAF, "indirect")) == 1
    # LLVM gives a conditional tail call the line of its condition.
    assert counts == {edge("tail", LEAF, "direct", "2"): 1}


def test_a_static_call_has_its_live_target(tiny):
    site, trampoline = tiny.call("static_call", "__SCT__hook")
    target = tiny.start("other_leaf")
    assert edges(tiny, [(site, target)], [(site, trampoline), (trampoline, target)]) == {
        edge("static_call", OTHER_LEAF, "static"): 2
    }


def test_builtins_and_calls_in_inline_assembly(tiny):
    assert edges(tiny, [tiny.call("fill", "memset")], [tiny.call("get_user", "__get_user_8")]) == {
        edge("fill", "memset", "builtin"): 1,
        edge("get_user", "__get_user", "asm"): 1,
    }


def test_an_alternative_is_one_site_whatever_the_cpu_chose(tiny):
    chosen = (tiny.find("choose"), tiny.start("other_leaf"))
    assert edges(tiny, [chosen]) == {edge("choose", "leaf", "asm"): 1}

    enter = (tiny.find("indirect"), tiny.start("emulate"))
    calling = [enter, (tiny.find("emulate", "movsb"), tiny.start("leaf"))]
    not_calling = [enter, (tiny.find("emulate", "jmp"), tiny.start("__x86_return_thunk"))]
    for window in (calling, not_calling):
        assert edges(tiny, window)[edge("emulate", "leaf", "asm")] == 1


@pytest.mark.parametrize("caller", ["paravirt", "old_paravirt"])
def test_a_paravirt_call_has_its_live_target(tiny, caller):
    assert edges(tiny, [(tiny.find(caller), tiny.start("leaf"))]) == {
        edge(caller, "leaf", "asm"): 1
    }


def with_alternatives(directory, tail):
    """Build the tiny kernel with `tail` after the two addresses of each struct alt_instr."""
    return tiny_kernel.build(directory, flags=[f'-DALTERNATIVE_TAIL="{tail}"'])


@pytest.mark.parametrize(
    "tail",
    [".short 0x75; .byte 6, 3b - 2b, 1", ".short 0x75; .byte 6, 3b - 2b"],
    ids=["13 bytes", "12 bytes"],
)
def test_alternatives_of_older_kernels(tiny, tmp_path, tail):
    def shapes(directory, file):
        binary = Binary(directory / file)
        return [
            (site - binary.function_at(site).address, size, binary.read(new.start, len(new))[:1])
            for site, choices in patches.alternatives(binary).items()
            for size, new, _ in choices
        ]

    old = with_alternatives(tmp_path, tail)
    for file, count in (("vmlinux", 4), ("extra/tiny-module.ko", 3)):
        assert shapes(old.path.parent, file) == shapes(tiny.path.parent, file)
        assert len(shapes(old.path.parent, file)) == count
    chosen = (old.find("emulate", "movsb"), old.start("leaf"))
    assert edges(old, [chosen]) == {edge("emulate", "leaf", "asm"): 1}


@pytest.mark.parametrize(
    "tail",
    [".quad 0; .byte 6, 3b - 2b", ".byte 6, 3b - 2b; .long 0x750001", ".fill 18; .byte 6, 3b - 2b"],
    ids=["longer", "in another order", "twice as long"],
)
def test_alternatives_of_an_unknown_layout_are_refused(tmp_path, tail):
    directory = with_alternatives(tmp_path, tail).path.parent
    for file in ("vmlinux", "extra/tiny-module.ko"):
        with pytest.raises(PibeError, match=f"{file}: its table of alternatives .* layout"):
            patches.alternatives(Binary(directory / file))


def test_other_branches_are_no_edges(tiny):
    site, leaf = tiny.call("labelled", "leaf")
    label = tiny.find("labelled", "nop")
    thunk, interrupt = tiny.start("__x86_return_thunk"), tiny.start("asm_interrupt")
    windows = [
        [(label, site)],
        [(tiny.find("leaf", "jmp"), thunk), (thunk, site + 5)],
        [(tiny.find("leaf", "jmp"), tiny.start("tail"))],  # a return, after a call that ends one
        [(tiny.find("indirect"), interrupt), (interrupt, leaf)],
        [(USER, leaf)],
        [tiny.call("from_assembly", "leaf")],
    ]
    assert edges(tiny, *windows) == {}
    code = Resolver(AddressSpace(Binary(tiny.path))).code
    assert code.can_take(label, site)
    assert not code.can_take(site, leaf + 1)
    assert not code.can_take(site + 1, leaf)


@pytest.mark.parametrize(
    ("value", "parts"),
    [(0, (0, 0, 0)), (4, (2, 0, 0)), (11, (0, 0, 1)), (27, (0, 0, 3)), (0xC2, (33, 0, 0))],
)
def test_discriminators(value, parts):
    assert decode_discriminator(value) == parts


@pytest.fixture(scope="module")
def walk_record(tmp_path_factory):
    """Compile pibe_walk_record(), which the kernel's sampler and the BPF collector both use."""
    directory = tmp_path_factory.mktemp("walk")
    header = REPOSITORY / "include/linux/pibe_window.h"
    source = f"""
        #include "{header}"
        void walk(struct pibe_walk *walk, __u64 source, __u64 target, int from, int to)
        {{ pibe_walk_record(walk, (struct pibe_span){{ source, target }}, from, to); }}
    """
    clang = require("clang", "clang-22")
    run([clang, "-shared", "-fPIC", "-xc", "-", "-o", directory / "walk.so"], stdin=source)
    function = ctypes.CDLL(directory / "walk.so").walk
    function.argtypes = [ctypes.c_void_p, *[ctypes.c_uint64] * 2, *[ctypes.c_int] * 2]
    return function


@settings(derandomize=True, database=None, deadline=None)
@given(data=st.data())
def test_windows_fold_as_in_the_kernel(tiny, walk_record, data):
    outside, thunk, plain = range(3)
    kinds = {
        **dict.fromkeys([0, USER, tiny.start("asm_interrupt")], outside),
        **dict.fromkeys(map(tiny.start, ["__x86_return_thunk", "__SCT__hook"]), thunk),
        **dict.fromkeys(map(tiny.start, ["tail", "fill", "leaf"]), plain),
    }
    address = st.sampled_from(sorted(kinds))
    windows = data.draw(st.lists(st.lists(st.tuples(address, address), min_size=1), min_size=1))

    branches, ranges = Counter(), Counter()
    for window in windows:
        walk = (ctypes.c_uint64 * 6)()
        for source, target in window:
            walk_record(walk, source, target, kinds[source], kinds[target])
            ranges[walk[2], walk[3]] += bool(walk[2])
            branches[walk[4], walk[5]] += bool(walk[4])

    samples = Samples("test")
    fold(AddressSpace(Binary(tiny.path)), as_windows(windows), samples)
    assert (samples.branches, samples.ranges) == (+branches, +ranges)


def count_entries(code, trace):
    """Count how often `trace` enters an inlined call.

    `code` has a letter for each instruction. An x belongs to the inlined call, a capital can
    branch, and p stands where a call was patched in.
    """
    listing = [
        Instruction(address, 1, Flow.JUMP, conditional=True)
        if letter.isupper()
        else Instruction(address, 1, patched=letter == "p")
        for address, letter in enumerate(code)
    ]
    steps = [(before[1], after[0]) for run in trace for before, after in pairwise(run)]
    jumps = Counter(step for step in steps if code[step[0]].isupper())
    blocks = find_blocks(listing, Counter(span for run in trace for span in run), jumps)
    ran = {instruction.address for block in blocks for instruction in block.instructions}
    own = {address for address in ran if code[address] in "xX"}
    return EntryCounter(blocks, set()).entries(own)


@pytest.mark.parametrize(
    ("code", "trace", "calls"),
    [
        ("axaxa", [[(0, 4)]] * 3, 3),
        # Control leaves the inlined call's code and comes back.
        ("xAaaxa", [[(0, 5)], [(0, 1), (3, 5)]], 2),
        # Its code was copied into both arms.
        ("AxAxa", [[(0, 2), (4, 4)], [(0, 0), (3, 4)]], 2),
        # Its lowest address is on a rare path.
        ("AxxXa", [[(0, 0), (3, 4)], [(0, 0), (3, 3), (1, 4)]], 2),
        ("xpppxa", [[(0, 1), (4, 5)]], 1),
        # It has a loop.
        ("axaXa", [[(0, 3), (1, 3), (1, 4)]], 1),
        # It is in a loop.
        ("axxAa", [[(0, 3), (1, 3), (1, 4)]], 3),
        # It has a loop and is in a loop.
        ("axXAa", [[(0, 2), (1, 3), (1, 2), (1, 2), (1, 4)]], 2),
        # A loop of the caller's lies between its instructions.
        ("xaAxa", [[(0, 2), (1, 2), (1, 4)]], 1),
    ],
)
def test_an_inlined_call_counts_once_however_its_code_is_scattered(code, trace, calls):
    assert count_entries(code, trace) == pytest.approx(calls)


@pytest.mark.parametrize(
    "code", ["iGoiaRrJ", "aGoiiRrJ"], ids=["before the gate", "after the copy"]
)
def test_code_that_left_a_gated_copy_does_not_count_while_the_gate_is_open(code):
    """G is the gate of an outer copy, o. An inner copy, i, has none. r is the real call."""
    host, outer = (Frame(name, "1", Mark.INLINED, 1) for name in ("host", "outer"))
    gate = (host._replace(marks=Mark.NONE),)
    chain_of = {
        "o": (host, outer._replace(marks=Mark.NONE)),
        "i": (host, outer, Frame("inner", "1", Mark.NONE, 1)),
    }
    chains = {address: chain_of.get(letter, gate) for address, letter in enumerate(code)}
    flows = {"R": Flow.RETURN, "J": Flow.JUMP}
    listing = [Instruction(at, 1, flows.get(letter, Flow.PLAIN)) for at, letter in enumerate(code)]
    ranges = {(0, 5): 3, (0, 1): 7, (6, 7): 7, (4, 5): 7}
    blocks = find_blocks(listing, ranges, {(1, 6): 7, (7, 4): 7})
    counts = count_copies(blocks, chains, [Passage(Copy(gate, "outer"), 3, 6)])
    assert {copy.callee: n for copy, n in counts} == pytest.approx({"outer": 3, "inner": 3})
