# SPDX-License-Identifier: GPL-2.0
"""Test "pibe import", and "pibe export" of the sampler's file, on real-world input."""

import gzip
import io
import subprocess
import sys
import tracemalloc
from itertools import repeat
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from xopen import xopen

from pibe.cli import main
from pibe.image.binary import Binary
from pibe.lab.workloads.lbr import perf_file
from pibe.sampling import brstack as brstack_module
from pibe.sampling import kernel_samples, perf_build_ids, perf_text
from pibe.sampling.streams import MAX_LINE
from pibe.support.errors import PibeError
from pibe.support.programs import require, run
from pibe_kbuild.profile import Edge, parse_profile
from support import tiny_kernel
from support.tiny_kernel import brstack

seeded = settings(derandomize=True, database=None, deadline=None)

KASLR = 0x1C20_0000
MODULE = 0xFFFF_FFFF_C020_3000
OUT = Path("out.profile")
EXPECTED = {
    Edge("init/main.c:start_kernel", "mm/dir.c:other_leaf", "2", "direct"): 2,
    Edge("init/main.c:indirect", "fs/dir.c:leaf", "2", "indirect"): 1,
}
IN_MODULE = {
    Edge("module/module.c:module_work", "module/module.c:module_leaf", "2", "direct"): 1,
    # These are named as the counters name them: a module knows neither the source file of a
    # function in vmlinux, nor the key of this static call.
    Edge("module/module.c:module_work", "leaf", "3>include/tiny.h:wrapper:2", "direct"): 1,
    Edge("module/module.c:module_work", "__SCT__hook", "4", "direct"): 1,
    Edge("init/main.c:indirect", "module/module.c:module_work", "2", "indirect"): 1,
}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return tiny_kernel.build(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="module")
def another(tmp_path_factory):
    return tiny_kernel.build(tmp_path_factory.mktemp("another"), compiler="gcc", debug=["-g"])


@pytest.fixture(scope="module")
def windows(tiny):
    call = tiny.call("start_kernel", "other_leaf")
    back = (tiny.find("other_leaf", "jmp"), call[0] + 5)
    return [[call, back, call], tiny.retpoline(tiny.find("indirect"), tiny.start("leaf"))]


@pytest.fixture(scope="module")
def module(tiny):
    return tiny.path.parent / "extra/tiny-module.ko"


@pytest.fixture(scope="module")
def module_windows(tiny, module):
    """Return windows that pass through the module, with its three sections at 0, 16 and 48."""
    image = tiny_kernel.Image(module)
    leaf, work = MODULE + 48, MODULE + 16
    calls = [work + image.find("module_work", "call", nth) for nth in range(3)]
    return [
        [(tiny.find("indirect"), work), (calls[0], leaf), (leaf, calls[1])],
        [
            (calls[1], tiny.start("leaf")),
            (tiny.start("leaf"), calls[2]),
            (calls[2], tiny.start("tail")),
        ],
    ]


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def imported(tiny):
    def import_(content, *options, vmlinux=tiny.path):
        if not isinstance(content, Path):
            Path("in").write_bytes(content.encode() if isinstance(content, str) else content)
            content = Path("in")
        named = ["--vmlinux", str(vmlinux)] if vmlinux else []
        status = main(["import", str(content), *named, "-o", str(OUT), *map(str, options)])
        assert OUT.exists() == (status == 0)
        return parse_profile(OUT.read_bytes(), "out").counts if status == 0 else None

    return import_


@pytest.fixture
def refusal(imported, capsys):
    def refused(*arguments, **options):
        assert imported(*arguments, **options) is None
        return capsys.readouterr().err

    return refused


@pytest.mark.parametrize("offset", [0, 2 << 20, KASLR, 0x3E00_0000])
def test_text_needs_no_load_address(imported, windows, offset):
    assert imported(brstack(*windows, offset=offset)) == EXPECTED
    assert OUT.read_text().splitlines()[1:3] == ["# kernel 6.12.0-tiny", "# source perf"]


@pytest.mark.parametrize("depth", [1, 2, 16, 32, 1000])
def test_any_depth(imported, windows, depth):
    call, back = windows[0][:2]
    text = brstack(([call, back] * depth)[:depth], offset=KASLR)
    assert list(imported(text).values()) == [(depth + 1) // 2]


@pytest.mark.parametrize(
    "flags",
    [
        "/P/-/-/0",
        "/M/X/A/12/",
        "/-/-/-/3/IND_CALL",
        "/P/-/-/1//-",
        "/P/-/-/1/N/A/N/A",
        "/M/-/-/1/COND/NON_SPEC_CORRECT_PATH",
    ],
)
def test_the_flags_of_every_perf(imported, windows, flags):
    assert imported(brstack(*windows, flags=flags)) == EXPECTED


@pytest.mark.parametrize("flags", ["/P/-/-/0/CALL/SPEC_WRONG_PATH", "/PN/-/-/0/COND/-"])
def test_branches_that_were_never_taken_do_not_count(imported, windows, flags):
    assert imported(brstack(*windows) + brstack(*windows, flags=flags)) == EXPECTED


def each_line(template):
    return lambda text: "".join(template.format(line) for line in text.splitlines())


@pytest.mark.parametrize(
    "save",
    [
        each_line("{}\r\n\r\n"),
        each_line("{}\r"),
        lambda text: "\ufeff" + text.strip(),
        lambda text: "".join(reversed(text.splitlines(keepends=True))),
        lambda text: gzip.compress(text.encode()),
        lambda text: "# ========\n# cmdline : perf record 0x1/\n" + text,
        each_line(" a 0x1 b 12 [001] 5.25: 1009 branches:k: ffffffff81000000 f+0x1 (/a b) {}\n"),
        each_line("sh 12\n\tffffffff81000000 f+0x4 ([kernel.kallsyms])\n{} f+0x1/g+0x0/P/-/-/0\n"),
        lambda text: text.replace("/0x", "([kernel.kallsyms])/0x").replace("/P", "(/a (b))/P"),
        lambda text: text.replace("/0x", " (vmlinux+0x10)/0x").replace("/P", " ([unknown])/P"),
        lambda text: brstack([(0x401000, 0x7F0000001000), (0, 0)]) + text,
        each_line("{} 0x401000/0x402000/P/-/-/0\n"),
    ],
)
def test_text_as_people_save_it(imported, windows, save):
    assert imported(save(brstack(*windows, offset=KASLR))) == EXPECTED


def test_standard_input_to_standard_output(tiny, windows):
    done = subprocess.run(
        [sys.executable, "-m", "pibe", "import", "-", "--vmlinux", tiny.path, "-o", "-"],
        input=gzip.compress(brstack(*windows).encode()),
        capture_output=True,
        check=True,
    )
    assert parse_profile(done.stdout, "out").counts == EXPECTED


def test_memory_does_not_grow_with_the_records(tiny, windows, monkeypatch):
    monkeypatch.setattr(brstack_module, "_BATCH_RECORDS", 600)

    def peak(lines):
        tracemalloc.start()
        _, samples = perf_text.read(repeat(brstack(windows[0]), lines), "text", tiny.path, [])
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert samples.branches.total() == 3 * lines
        return used

    assert peak(600) * 1.2 > peak(6000)


@seeded
@given(
    st.lists(st.lists(st.tuples(st.integers(2**64 - 2**47, 2**64 - 1), st.integers(0, 2**64 - 1))))
)
def test_the_parser_returns_what_was_written(written):
    read = []
    for batch in brstack_module.parse(brstack(*written).splitlines(), "text"):
        for source, target, follows in zip(*(column.tolist() for column in batch), strict=True):
            read += [] if follows else [[]]
            read[-1].append((source, target))
    assert read == [window for window in written if window]


@seeded
@given(data=st.data())
def test_damaged_text_gives_a_result_or_an_error(windows, samples_text, data):
    for text, parse in [
        (brstack(*windows), lambda lines: list(brstack_module.parse(lines, "in"))),
        (samples_text, lambda lines: kernel_samples.parse(lines, "in")),
    ]:
        start = data.draw(st.integers(0, len(text)))
        damaged = (
            text[:start] + data.draw(st.text()) + text[start + data.draw(st.integers(0, 40)) :]
        )
        try:
            parse(io.StringIO(damaged))
        except PibeError as error:
            assert str(error).startswith("in:") and "; " in str(error)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: "", "in: it has no branch records from the kernel"),
        (lambda text: brstack([(0x401000, 0x402000)]), "no branch records from the kernel"),
        (lambda text: text[:-14], "in:2: a branch record is cut off"),
        (lambda text: text.replace("/0xf", "/0xg", 1), "in:1: a branch record"),
        (lambda text: text.encode("utf-16"), "neither perf.data nor UTF-8"),
        (lambda text: gzip.compress(text.encode())[:-9], "the gzip data is cut off"),
        (lambda text: text + "x" * (MAX_LINE + 1), "in:3: the line is longer"),
        (lambda text: Path("absent"), "absent: No such file"),
        (lambda text: Path(), "this is a directory"),
    ],
)
def test_bad_input_is_refused(refusal, windows, damage, message):
    assert message in refusal(damage(brstack(*windows)))


def test_the_samples_are_not_overwritten(tiny, windows, capsys):
    OUT.write_text(brstack(*windows))
    assert main(["import", str(OUT), "--vmlinux", str(tiny.path), "-o", str(OUT)]) == 1
    assert OUT.read_text() == brstack(*windows)


def test_text_of_another_kernel_is_refused(refusal, windows, another):
    assert "give --vmlinux the kernel that was sampled" in refusal(
        brstack(*windows), vmlinux=another.path
    )


def test_text_of_two_boots_is_refused(refusal, windows):
    text = brstack(*windows, offset=2 << 20) * 2 + brstack(windows[0], offset=KASLR)
    assert "each boot on their own" in refusal(text)


def test_text_cannot_name_its_kernel(refusal, windows):
    assert "--vmlinux" in refusal(brstack(*windows), vmlinux=None)


def test_files_that_are_no_vmlinux_are_refused(refusal, tiny, windows, module):
    text = brstack(*windows)
    run([require("llvm-objcopy", "llvm-22"), "--strip-debug", tiny.path, "stripped"])
    assert "CONFIG_DEBUG_INFO or CONFIG_PIBE_LINE_TABLES" in refusal(text, vmlinux="stripped")
    assert "this is a module" in refusal(text, vmlinux=module)
    for content in (b"", b"MZ bzImage", tiny.path.read_bytes()[:5000]):
        Path("bad").write_bytes(content)
        assert "bad: this is not a whole ELF file" in refusal(text, vmlinux="bad")


def test_bare_line_tables_are_refused(refusal, tmp_path):
    image = tiny_kernel.build(tmp_path, debug=["-gline-tables-only"])
    text = brstack([image.call("start_kernel", "other_leaf")])
    assert "do not say where functions start" in refusal(text, vmlinux=image.path)


def test_modules_are_placed_by_their_branches(imported, windows, module, module_windows, capsys):
    text = brstack(*windows, *module_windows, offset=KASLR)
    assert imported(text, "--modules", module.parent) == EXPECTED | IN_MODULE
    assert "warning" not in capsys.readouterr().err

    assert imported(text).items() >= EXPECTED.items()
    assert "name the modules' directory with --modules" in capsys.readouterr().err


@pytest.fixture
def perf_data(tiny, windows, module, module_windows):
    records = np.array([window[::-1] for window in windows + module_windows], np.uint64)
    records[records < MODULE] += KASLR
    texts = [
        perf_file.kernel_text(Binary(tiny.path), KASLR),
        perf_file.Text(
            "/lib/modules/6.12.0-tiny/kernel/tiny-module.ko.xz",
            range(MODULE, MODULE + 4096),
            Binary(module).build_id,
        ),
        perf_file.Text("[idle_module]", range(MODULE + 8192, MODULE + 9000), "ab" * 20),
    ]
    perf_file.write(Path("perf.data"), records, texts, "6.12.0-tiny")
    return Path("perf.data")


def test_perf_data(imported, perf_data, module, capsys):
    for content in (perf_data, gzip.compress(perf_data.read_bytes())):
        assert imported(content, "--modules", module.parent) == EXPECTED | IN_MODULE
    assert "warning" not in capsys.readouterr().err


@pytest.mark.parametrize(
    "fields", ["brstack", "comm,pid,tid,event,ip,sym,dso,brstack", "ip,brstack,brstacksym"]
)
def test_what_the_real_perf_prints(imported, perf_data, module, fields):
    for more in ([], ["--header", "--show-mmap-events"]):
        text = run([require("perf", "linux-perf"), "script", "-i", perf_data, "-F", fields, *more])
        assert imported(text, "--modules", module.parent) == EXPECTED | IN_MODULE


def test_perf_data_finds_its_kernel_by_build_id(imported, refusal, perf_data, tiny):
    assert "found no vmlinux" in refusal(perf_data, vmlinux=None)
    Path("vmlinux").symlink_to(tiny.path)
    assert imported(perf_data, vmlinux=None).items() >= EXPECTED.items()


def test_perf_data_of_another_build_is_refused(refusal, perf_data, tiny, another):
    message = refusal(perf_data, vmlinux=another.path)
    assert Binary(tiny.path).build_id in message and Binary(another.path).build_id in message


def test_a_module_of_another_build_is_left_out(imported, perf_data, another, capsys):
    counts = imported(perf_data, "--modules", another.path.parent)
    assert not counts.keys() & IN_MODULE.keys()
    assert "found no tiny_module.ko with line tables and build ID" in capsys.readouterr().err


def test_perf_data_that_perf_cannot_read(refusal, perf_data):
    content = perf_data.read_bytes()
    assert "the file is cut off or damaged" in refusal(content[:150])
    assert "perf cannot read" in refusal(content[:16] + bytes(8) + content[24:])


@settings(seeded, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_damaged_build_ids_give_a_result_or_an_error(perf_data, data):
    content = bytearray(perf_data.read_bytes())
    start = data.draw(st.integers(8, 104) | st.integers(8, len(content)))
    content[start : start + data.draw(st.integers(0, 999))] = data.draw(st.binary())
    Path("damaged").write_bytes(content)
    try:
        assert all(map(is_hex, perf_build_ids.read(Path("damaged"), "in").values()))
    except PibeError as error:
        assert str(error).startswith("in: the file is cut off or damaged")


def is_hex(text):
    return set(text) <= set("0123456789abcdef")


@pytest.mark.parametrize("name", ["/usr/lib/debug/boot/vmlinux-6.12.0-tiny", "/srv/web.kernel"])
def test_a_build_id_under_the_name_of_a_file(imported, refusal, tiny, another, windows, name):
    records = np.array([window[::-1] for window in windows], np.uint64)
    kernel = perf_file.kernel_text(Binary(tiny.path))._replace(filed_under=name)
    perf_file.write(Path("perf.data"), records, [kernel], "6.12.0-tiny")
    assert f"with build ID {kernel.build_id}" in refusal(Path("perf.data"), vmlinux=another.path)
    Path("vmlinux").symlink_to(tiny.path)
    assert imported(Path("perf.data"), vmlinux=None) == EXPECTED


def test_perf_data_of_another_user(tiny, perf_data):
    """Under fakeroot, the test can give the file to another user, and pibe believes it is root."""
    script = 'chown 1234 perf.data; exec "$0" -m pibe import perf.data --vmlinux "$1" -o out'
    run([require("fakeroot", "fakeroot"), "sh", "-ec", script, sys.executable, tiny.path])
    assert parse_profile(Path("out").read_bytes(), "out").counts.items() >= EXPECTED.items()


def test_a_hypervisor_without_its_file_still_hides_its_guests(imported, tiny, windows, capsys):
    call, back, _ = windows[0]
    of_guest = tiny.call("fill", "memset")
    records = np.array([[call, back, (MODULE + 8, back[0]), of_guest]], np.uint64)
    kvm = perf_file.Text("[kvm_amd]", range(MODULE, MODULE + 4096), "ab" * 20)
    perf_file.write(Path("perf.data"), records, [perf_file.kernel_text(Binary(tiny.path)), kvm], "")
    assert imported(Path("perf.data")) == dict.fromkeys(list(EXPECTED)[:1], 1)
    assert "found no kvm_amd.ko" in capsys.readouterr().err


def split(module, objcopy, suffix):
    """Split a module as "make bindeb-pkg" does, and return the directories of the two packages."""
    installed, debug = (Path(name, module.name) for name in ("image", "debug"))
    for path, option in ((installed, "--strip-debug"), (debug, "--only-keep-debug")):
        path.parent.mkdir(exist_ok=True)
        run([require(objcopy, "binutils"), option, module, path])
    content = installed.read_bytes()
    installed.unlink()
    with xopen(f"{installed}{suffix}", "wb") as file:
        file.write(content)
    return installed.parent, debug.parent


@pytest.mark.parametrize("suffix", ["", ".gz", ".xz", ".zst"])
@pytest.mark.parametrize("objcopy", ["objcopy", "llvm-objcopy"])
def test_a_module_with_split_debug_information(imported, perf_data, module, objcopy, suffix):
    image, debug = split(module, objcopy, suffix)
    assert imported(perf_data, "--modules", image, "--modules", debug) == EXPECTED | IN_MODULE


def test_a_split_module_is_placed_by_its_branches(imported, windows, module, module_windows):
    image, debug = split(module, "objcopy", ".xz")
    text = brstack(*windows, *module_windows, offset=KASLR)
    assert imported(text, "--modules", debug, "--modules", image) == EXPECTED | IN_MODULE


def test_halves_of_two_builds_are_not_joined(imported, perf_data, module, another, capsys):
    image, debug = split(module, "objcopy", "")
    run(
        [
            "objcopy",
            "--strip-debug",
            another.path.parent / "extra" / module.name,
            image / module.name,
        ]
    )
    assert not imported(perf_data, "--modules", image, "--modules", debug).keys() & IN_MODULE.keys()
    assert "found no tiny_module.ko" in capsys.readouterr().err


@pytest.fixture(scope="module")
def samples_text(tiny, module):
    def at(function):
        return f"vmlinux:{function}+{tiny.find(function) - tiny.start(function):#x}/0x20"

    return (
        "# pibe-samples 1\n# kernel 6.12.0-tiny\n# period 1000\n# dropped 0\n"
        f"# object vmlinux {Binary(tiny.path).build_id}\n"
        f"# object tiny_module {Binary(module).build_id}\n"
        f"2\tbranch\t{at('start_kernel')}\tvmlinux:other_leaf+0x0/0x10\n"
        f"1\tbranch\t{at('indirect')}\tvmlinux:leaf+0x0/0x10\n"
        "1\trange\tvmlinux:leaf+0x0/0x10\tvmlinux:leaf+0x0/0x10\n"
        "1\tbranch\t[unknown]\tvmlinux:leaf+0x0/0x10\n"
    )


@pytest.mark.parametrize(
    "save",
    [
        str,
        each_line("\ufeff{}\r\n\r\n"),
        lambda text: "".join(sorted(text.splitlines(keepends=True), reverse=True)),
        lambda text: gzip.compress(text.strip().encode()),
    ],
)
def test_saved_samples(imported, samples_text, save):
    assert imported(save(samples_text)) == EXPECTED


def test_saved_samples_add_up(imported, samples_text, capsys):
    text = samples_text.replace("dropped 0", "dropped 3")
    assert imported(text * 2) == {edge: 2 * count for edge, count in EXPECTED.items()}
    assert "6 events found no room" in capsys.readouterr().err


def test_saved_samples_name_modules_and_twins(imported, samples_text, tiny, module):
    site = f"vmlinux:indirect+{tiny.find('indirect') - tiny.start('indirect'):#x}/0x20"
    targets = ["vmlinux:twin", "vmlinux:twin#2", "tiny_module:module_leaf"]
    text = samples_text + "".join(f"1\tbranch\t{site}\t{name}+0x0/0x10\n" for name in targets)
    callees = {edge.callee for edge in imported(text, "--modules", module.parent).keys() - EXPECTED}
    assert callees == {"fs/dir.c:twin", "mm/dir.c:twin", "module/module.c:module_leaf"}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:-9], "in:10: the line is cut off"),
        (lambda text: text.replace("samples 1", "samples 2"), "in:1: this PIBE reads format 1"),
        (lambda text: text.replace("# object vmlinux", "#"), "'# object vmlinux' is missing"),
        (lambda text: text.replace("vmlinux:other", "loop:other"), "in:7: '# object loop' is"),
        (lambda text: text.replace("other_leaf", "absent"), "has no vmlinux:absent+0x0"),
        (lambda text: text.replace("object vmlinux ", "object vmlinux 1"), "its build ID is"),
        (lambda text: text + "# object vmlinux 12\n", "in:11: vmlinux is 12 here"),
        (lambda text: text.partition("2\tbranch")[0], "there are no samples"),
        (lambda text: text.replace("branch", "range"), "no sample is of a call"),
    ],
)
def test_bad_samples_are_refused(refusal, samples_text, damage, message):
    assert message in refusal(damage(samples_text))


COUNTED = "# pibe-profile 1\n# source counters\n5\ta.c:a\tb.c:b\t1\tdirect\n"
NOT_COUNTED = "# pibe-profile 1\n# source counters\n"


@pytest.mark.parametrize(
    ("edges", "options", "source"),
    [
        (None, [], "lbr"),
        (NOT_COUNTED, [], "lbr"),
        (COUNTED, [], "counters"),
        (COUNTED, ["--vmlinux", "vmlinux"], "lbr"),
        (COUNTED, ["--source", "sampler"], "lbr"),
        (COUNTED, ["--source", "counters", "--vmlinux", "vmlinux"], "counters"),
    ],
)
def test_export_takes_the_source_that_is_meant(tiny, samples_text, edges, options, source):
    Path("debug/pibe").mkdir(parents=True)
    Path("debug/pibe/samples").write_text(samples_text)
    if edges:
        Path("debug/pibe/edges").write_text(edges)
    Path("vmlinux").symlink_to(tiny.path)
    assert main(["export", "--debugfs", "debug", "-o", str(OUT), *options]) == 0
    assert parse_profile(OUT.read_bytes(), "out").sources == {source}
