# SPDX-License-Identifier: GPL-2.0
"""Test how the installer reads its table of hooks, finds their places, and removes them again."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pibe.installer import assumptions, edits, hooks, table
from pibe.installer.table import Assumption, Hook, Misfit
from pibe.installer.tokens import Code
from pibe.support.errors import PibeError

C = """\
static void f(void);

static void g(void)
{
	f();
	work();
}

static void f(void)
{
	puts("work(); }");
	/* About work(). */
	work(); /* It may
		take long. */
	rework();
}
"""
ASSEMBLY = """\
#define D(x) \\
	one; two
.macro M
	one
.endm
SYM_CODE_START(f)
	one
SYM_INNER_LABEL(g, SYM_L_GLOBAL)
	jmp f
SYM_CODE_END(f)
	one
"""
seeded = settings(derandomize=True, database=None, deadline=None)


def hooked(text, file="a.c", new="\tpibe();", **fields):
    hook = Hook(name="test", source=Path(), file=file, text=new, **fields)
    return hooks.apply(Code(file, text), [hook])[0]


def test_comments_stay_with_their_lines():
    assert hooked(C, within="f", before="work();") == C.replace("\t/* Ab", "\tpibe();\n\t/* Ab")
    assert hooked(C, within="f", after="work();") == C.replace("\trework", "\tpibe();\n\trework")


@pytest.mark.parametrize(("within", "line"), [("D", 1), ("M", 3), ("f", 6)])
def test_scopes_in_assembly(within, line):
    result = hooked(ASSEMBLY, "a.S", "pibe", within=within, replace="one")
    assert [n for n, text in enumerate(result.splitlines()) if "pibe" in text] == [line]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("\trework();", "a.c has no `work\\(\\);` in f"),
        ("\twork();\n\twork();", r"more than one .* \(lines 3, 4\)"),
        ("\tfirst(); work();", "does not start its line"),
        ("\tif (x)\n\t\twork();", "into or out of a condition"),
        ("\tif (x) {\n\t\twork();\n\t}", "into or out of a condition"),
        ("#ifdef X\n\twork();\n#endif", "a.c:4 is under #ifdef X"),
        ("#ifdef X\n#else\n\twork();\n#endif", "is under #else"),
        ("\twork();\n}\nvoid f(void)\n{", "more than one definition of f"),
    ],
)
def test_a_place_that_is_in_doubt_is_refused(body, cause):
    with pytest.raises(Misfit, match=cause):
        hooked(f"void f(void)\n{{\n{body}\n}}\n", within="f", before="work();")


UNRELATED = ["\tother();\n", "\n", "\t/* work(); } */\n", "#if A\n#endif\n", "\tif (x) {\n\t}\n"]
PIECES = [*"{}()[]\"'\\#\n =", "/*", "*/", "//", "f", "\nwork", "f() {", ".macro ", "#define "]


@seeded
@given(st.lists(st.sampled_from(UNRELATED)), st.data())
def test_unrelated_code_moves_no_hook_and_outlasts_it(lines, data):
    cut = data.draw(st.integers(0, len(lines)))
    space = data.draw(st.sampled_from(["", " ", "\t", "\n\t\t", " /* , */ "]))
    call = space.join(["work", *"(a,b);"])
    head, tail = f"void f(void)\n{{\n{''.join(lines[:cut])}\t{call}\n", "".join(lines[cut:]) + "}\n"
    hook = Hook(
        name="test",
        source=Path(),
        file="a.c",
        within="f",
        after="work(a, b);",
        text="\n\tpibe();\n",
    )
    result, made = hooks.apply(Code("a.c", head + tail), [hook])
    assert result == head + hook.text + tail
    assert edits.undo("a.c", result, made) == head + tail


@seeded
@given(st.lists(st.sampled_from(PIECES)))
def test_any_text_is_hooked_or_refused(pieces):
    text = "".join(pieces)
    try:
        result = hooked(text, within="f", before="work")
    except Misfit:
        return
    assert result.replace("\tpibe();\n", "") == text


def test_stocks_own_line_is_not_taken_for_ours():
    made = [edits.Edit("", "void declared(void);\n"), edits.Edit("", "pibe();\n")]
    assert edits.undo("a.c", "void declared(void);\n", made) == "void declared(void);\n"


def test_each_use_needs_its_match():
    rule = Assumption(
        name="test",
        source=Path(),
        file="a.S",
        that="",
        each=["...FIX"],
        only_in=["f"],
        matched_by="PIBE...",
    )
    function = "SYM_CODE_START(f)\n{}\nSYM_CODE_END(f)\n".format
    assumptions.check(rule, {"a.S": function("A_FIX\nPIBE_A")})
    with pytest.raises(Misfit, match=r"f in a\.S lacks a PIBE"):
        assumptions.check(rule, {"a.S": function("A_FIX\nPIBE_A\nB_FIX")})


HOOK = '[hook.a]\nfile = "f"\ntext = """\nx\n"""\n'


def test_a_table_may_have_a_bom_and_crlf(tmp_path):
    (tmp_path / "t").write_bytes(f"\ufeff{HOOK}".replace("\n", "\r\n").encode())
    assert [hook.text for hook in table.load([tmp_path / "t"]).hooks] == ["x\n"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HOOK + "=", "line 6"),
        (HOOK + 'befor = "x"', "befor"),
        (HOOK + 'before = "x"\nafter = "x"', "exactly one"),
        (HOOK + 'within = "f"', "exactly one"),
        (HOOK.replace("hook", "hoko"), "hoko"),
        (HOOK, "another file has a"),
        ('[assumption.a]\nfile = "f"\nthat = "t"', "exactly one"),
        ('[assumption.a]\nfile = "f"\nthat = "t"\neach = "x"', "in place of a list"),
    ],
)
def test_a_faulty_table_is_refused(tmp_path, text, cause):
    (tmp_path / "t").write_text(text)
    with pytest.raises(PibeError, match=f"t is not a table of hooks: .*{cause}"):
        table.load([tmp_path / "t"] * 2)
