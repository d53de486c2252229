# SPDX-License-Identifier: GPL-2.0
"""Test "pibe explain" on a small program that has one call of each fate, and on real kernels."""

import json
import shutil

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from pibe.cli import main
from pibe.explain.builds import LinkFiles
from pibe.explain.decisions import parse_chain, read_decisions
from pibe.explain.link import Link
from pibe.image.code import Code
from pibe.image.space import AddressSpace
from pibe.support.errors import PibeError
from support import explained_kernel
from support.explained_kernel import explained, link_tools  # noqa: F401 (fixtures)

RECORD = ".vmlinux.o.pibe-decisions"


@pytest.fixture
def build(explained):  # noqa: F811
    return explained


@pytest.fixture
def copy(build, tmp_path):
    return shutil.copytree(build, tmp_path / "build")


@pytest.fixture
def explain(capsys):
    def account(build, function):
        assert main(["explain", "--json", "-C", str(build), function]) == 0
        return json.loads(capsys.readouterr().out)

    return account


@pytest.fixture
def refusal(capsys):
    def message(*arguments):
        assert main(["explain", *map(str, arguments)]) == 1
        out, err = capsys.readouterr()
        assert not out
        return err

    return message


def fate(call):
    why = " ".join(reason["name"] for reason in call["why"])
    return call["runs"], call["call"], call["return"], why


def calls_of(account):
    return {(call["source"][0]["line"], call["callee"]): fate(call) for call in account["calls"]}


def test_every_fate_of_a_call(build, explain):
    assert calls_of(explain(build, "start_kernel")) == {
        (10, "leaf"): (1000, "direct", "inlined", ""),
        (10, "shared"): (1000, "direct", "switched", "Noinline"),
        (11, "shared"): (0, "direct", "thunked", "NotProfiled"),
        (12, "cold"): (0, "direct", "thunked", "NotProfiled"),
        (13, "shared"): (900, "direct", "switched", "Noinline"),
        (14, "hot_target"): (700, "promoted", "inlined", ""),
        (14, "odd_target"): (200, "switched", "switched", "WrongType"),
        (14, None): (100, "thunked", "thunked", "UnknownTarget"),
        (15, "forwarder"): (600, "direct", "switched", "Noinline"),
        (16, "whole"): (500, "direct", "switched", "KeepWhole"),
        (17, "alone"): (400, "direct", "thunked", "NoOptimize"),
        (18, "clear_bhb_loop"): (300, "direct", "thunked", "Assembly Unswitchable"),
        (19, "fs_entry"): (0, "direct", "thunked", "NotProfiled"),
        (20, "mm_entry"): (0, "direct", "thunked", "NotProfiled"),
        (21, "relocate_kernel"): (0, "direct", "exempt", "Assembly Exempt"),
    }
    static = (0, "patched", "thunked", "StaticCall NotProfiled")
    assert calls_of(explain(build, "mm_entry"))[12, "__SCT__hook"] == static


def test_return_is_followed_through_a_tail_call(build, explain):
    callers = explain(build, "far")["callers"]
    assert {(call["in"], call["callee"], call["return"]) for call in callers} == {
        ("forwarder", "far", "tail call"),
        ("start_kernel", "forwarder", "switched"),
    }


@pytest.mark.parametrize("function", ["leaf", "wrapper"], ids=["by PIBE", "by the compiler"])
def test_inlined_function_shows_each_copy_of_its_calls(build, explain, function):
    calls = explain(build, function)["calls"]
    assert [(call["in"], call["return"]) for call in calls] == [
        ("start_kernel", "switched"),
        ("leaf", "thunked"),
    ]


def test_opted_out_function_keeps_all_its_thunks(build, explain):
    account = explain(build, "alone")
    assert (account["opt_out"], account["return_instructions"]) == ("CONFIG_PIBE_NO_OPTIMIZE", 1)
    assert [fate(call) for call in account["callers"]] == [(400, "direct", "thunked", "NoOptimize")]
    assert calls_of(account) == {
        (38, "shared"): (400, "direct", "thunked", "NoOptimize"),
        (39, "hot_target"): (400, "thunked", "thunked", "NoOptimize"),
        (39, None): (0, "thunked", "thunked", "NoOptimize"),
    }


@pytest.mark.parametrize(
    ("flags", "why"),
    [
        ((), "Noinline NoSwitches"),
        (("-pibe-switches", "-pibe-min-budget=0", "-pibe-size-budget=0"), "Noinline SwitchBudget"),
    ],
)
def test_why_a_hot_return_is_not_switched(link_tools, tmp_path, explain, flags, why):  # noqa: F811
    build = explained_kernel.build(link_tools, tmp_path, flags)
    assert calls_of(explain(build, "start_kernel"))[13, "shared"] == (900, "direct", "thunked", why)


def test_module_with_or_without_its_kernel(copy, explain):
    expected = {
        (11, "module_helper"): (100, "direct", "inlined", ""),
        (12, "shared"): (100, "direct", "thunked", "NoBody Module"),
        (13, "cold"): (0, "direct", "thunked", "NotProfiled Module"),
    }
    assert calls_of(explain(copy, "module_entry")) == expected
    (copy / "vmlinux").unlink()
    assert calls_of(explain(copy, "module_entry")) == expected
    assert calls_of(explain(copy / "module/extra.ko", "module_entry")) == expected


def test_exempt_assembly(build, explain):
    account = explain(build, "relocate_kernel")
    assert account["is_assembly"]
    assert account["exemption"].startswith("kexec")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("shared()", "fs/dir.c:shared"),
        (" shared+0x1a/0x30 [extra]", "fs/dir.c:shared"),
        ("shared.slow", "fs/dir.c:shared"),
        ("dir.c:shared", "fs/dir.c:shared"),
        ("mm/dir.c:twin", "mm/dir.c:twin"),
        ("./fs/dir.c:twin", "fs/dir.c:twin"),
        ("/src/linux/mm/dir.c:twin", "mm/dir.c:twin"),
    ],
)
def test_spellings(build, explain, typed, meant):
    assert explain(build, typed)["function"] == meant


def test_static_functions_of_one_name_stay_apart(build, explain):
    assert explain(build, "fs/dir.c:twin")["entries"] == 50
    assert explain(build, "mm/dir.c:twin")["entries"] == 0


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("twin", "one of\n  fs/dir.c:twin  (in vmlinux)\n  mm/dir.c:twin  (in vmlinux)\n"),
        ("s/dir.c:twin", "s/dir.c has no function twin; give one of\n  fs/dir.c:twin"),
        ("sharde", "did you mean shared?"),
        ("module_entyr", "did you mean module_entry"),
        ("zzz", "ask about a caller"),
        ("fs/dir.c", "give NAME or FILE:NAME"),
        ("", "give NAME or FILE:NAME"),
    ],
)
def test_names_that_mean_no_one_function(build, refusal, typed, message):
    assert message in refusal("-C", build, typed)


def test_text_gives_the_hottest_rows_with_their_remedies(build, capsys):
    assert main(["explain", "-C", str(build), "-n", "6", "start_kernel"]) == 0
    text = " ".join(capsys.readouterr().out.split())
    assert "1,000 direct switched 10 shared from leaf Noinline" in text
    assert "Take it out of CONFIG_PIBE_KEEP_WHOLE" in text
    assert "and 9 colder rows" in text
    assert "NotProfiled" not in text


def test_build_is_found_without_an_option(build, tmp_path, monkeypatch, refusal):
    monkeypatch.setenv("PIBE_BUILD", str(tmp_path))
    monkeypatch.delenv("KBUILD_OUTPUT", raising=False)
    monkeypatch.chdir(build / "module")
    assert main(["explain", "shared"]) == 0
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KBUILD_OUTPUT", str(build))
    assert main(["explain", "shared"]) == 0


def test_no_build(tmp_path, monkeypatch, refusal):
    monkeypatch.setenv("PIBE_BUILD", str(tmp_path))
    monkeypatch.delenv("KBUILD_OUTPUT", raising=False)
    monkeypatch.chdir(tmp_path)
    assert "name one with --build DIR" in refusal("shared")
    assert "does not exist" in refusal("-C", "missing", "shared")
    assert "has no vmlinux" in refusal("-C", ".", "shared")
    (tmp_path / "vmlinux").touch()
    assert "has no record of an optimising link" in refusal("shared")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\nend\n", "\n", "the record is cut off; remove "),
        ("pibe-decisions\t1", "pibe-decisions\t2", "another version of PIBE"),
        ("\tswitches\t", "\tswitches\t1", "is not from the link that left the record"),
        ("\nfunction\t", "\nfunction\t\t", f"{RECORD}:2: malformed line"),
    ],
)
def test_damaged_or_stale_record(copy, refusal, old, new, message):
    (copy / RECORD).write_text((copy / RECORD).read_text().replace(old, new))
    assert message in refusal("-C", copy, "shared")


_SAMPLE = """\
pibe-decisions 1 guarded switches 7
function f a.c:f 10 20 KEEP_WHOLE
resized f 30
inlined f g direct 10.0 a.c:f:3
kept f h direct 5.5 a.c:f:3*>a.c:g:9 Weak weak
end
""".replace(" ", "\t")


@seed(1)
@settings(max_examples=150, deadline=None, database=None)
@given(st.integers(0, len(_SAMPLE)), st.integers(0, 9), st.text("\t\n:>*.-1e naif", max_size=4))
def test_any_record_is_read_or_refused(tmp_path_factory, start, length, text):
    path = tmp_path_factory.getbasetemp() / RECORD
    path.write_text(_SAMPLE[:start] + text + _SAMPLE[start + length :])
    try:
        decisions = read_decisions(path)
    except PibeError as error:
        assert str(path) in str(error)
        assert length or text
        return
    for rows in decisions.rows.values():
        assert all(parse_chain(row.chain) and 0 <= row.runs < 1e31 for row in rows)


def test_unoptimised_kernel_beside_an_old_record(kernel, build, tmp_path, refusal):
    (tmp_path / "vmlinux").symlink_to(kernel("defended").vmlinux)
    shutil.copy(build / RECORD, tmp_path)
    assert "was last linked without a profile" in refusal("-C", tmp_path, "vfs_read")


@pytest.fixture(scope="module")
def demo(kernel):
    return Link(LinkFiles(kernel("pibe").vmlinux))


def test_demo_kernel_agrees_with_the_totals_of_its_link(demo):
    lines = [*(demo.files.report(kind).read_text().splitlines() for kind in ("plan", "check"))]
    totals = dict(line.split("\t") for part in lines for line in part if line.count("\t") == 1)
    rows = [row for rows in demo.decisions.rows.values() for row in rows]
    assert sum(row.inlined for row in rows) == int(totals["inlined"])
    assert sum(map(len, demo.switches.returning_to.values())) == int(totals["return-arms"])
    assert sum(map(len, demo.switches.targets.values())) == int(totals["call-arms"])


def test_sparse_decoding_loses_no_call(demo):
    space = AddressSpace(demo.binary)
    whole, sparse = Code(space), Code(space, sparse=True)
    for symbol in demo.binary.functions[::50]:
        function = space.function_at(symbol.address)
        if function:
            calls = [[i for i in c.instructions(function) if i.calls] for c in (whole, sparse)]
            assert calls[0] == calls[1]
            assert whole.alternative_calls(function) == sparse.alternative_calls(function)


def test_system_call_entry_of_the_demo_kernel(kernel, explain):
    account = explain(kernel("pibe").directory, "do_syscall_64")
    [entry] = account["callers"]
    assert (entry["in"], entry["runs"], entry["return"]) == ("entry_SYSCALL_64", None, "switched")
    assert {call["return"] for call in account["calls"]} >= {"inlined", "switched", "thunked"}


def changed_branches(link):
    """Return which of the functions that the tracing kernel opts out were optimised, and how."""
    named = {
        source.symbols[0]
        for source in link.decisions.sources
        if source.name.startswith("fs/pipe.c:") or "syscall_exit_to_user_mode" in source.symbols
    }
    places = {
        "return switch": set().union(*link.switches.returning_to.values()),
        "return arm": [address - 1 for address in link.switches.returning_to],
        "call switch": link.switches.targets,
        "call arm": set().union(*link.switches.targets.values()),
    }
    changes = {
        (link.own_symbol(function.name), change)
        for change, addresses in places.items()
        for function in filter(None, map(link.function_at, addresses))
    }
    for rows in link.decisions.rows.values():
        for row in rows:
            if row.inlined or row.kind in ("promoted", "slow"):
                changes |= {(row.host, "changed"), (row.callee, "changed")}
    return {change for change in changes if change[0] in named}


@pytest.mark.tracing
def test_opt_out_in_a_real_kernel(kernel, demo):
    assert changed_branches(Link(LinkFiles(kernel("tracing").vmlinux))) == set()
    assert {how for _, how in changed_branches(demo)} >= {"changed", "return switch", "return arm"}
