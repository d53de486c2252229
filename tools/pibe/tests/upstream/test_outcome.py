# SPDX-License-Identifier: GPL-2.0
"""Test the reading of upstream tests' output, in each of its dialects."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from upstream.outcome import EXIT_STATUS, FAIL, PASS, SKIP, Outcome


@pytest.mark.parametrize(
    ("line", "case", "verdict"),
    [
        ("ok 3 global.kcmp", "global.kcmp", PASS),
        ("not ok 3 global.kcmp\r", "global.kcmp", FAIL),
        ("ok 3 global.kcmp # SKIP no kcmp()", "global.kcmp", SKIP),
        ("ok 3 # SKIP needs hugetlb", "", SKIP),
        ("not ok 1 Kprobe event # UNRESOLVED", "Kprobe event", SKIP),
        ("[    2.500000]     ok 2 list_test_2", "list_test_2", PASS),
        ("[OK]\tchild 81 got 0x7ffd10", "child N got N", PASS),
        ("[OK]\tloaded at 0x0xf7f26000", "loaded at N", PASS),
        ("[FAIL]\tBad IP", "Bad IP", FAIL),
        ("TEST: basic patching ... not ok", "basic patching", FAIL),
        ("test_bpf: #7 LD_IND jited:1 310 290 PASS", "LD_IND", PASS),
        ("test_bpf: #7 LD_IND jited:1 ret 1 != 2 (0x1 != 0x2)FAIL (1 times)", "LD_IND", FAIL),
        ("stress-ng: metrc: [75] fork    270    1.00    0.22    1.70   278.43", "fork", PASS),
        ("stress-ng: metrc: [75] fork      0    1.00    0.22    1.70     0.00", "fork", SKIP),
        (
            "stress-ng: error: [9] No stress workers invoked (...)",
            "No stress workers invoked",
            SKIP,
        ),
    ],
)
def test_dialects(line, case, verdict):
    status = SKIP if verdict == SKIP else PASS
    for outcome in Outcome(0, line, ""), Outcome(0, "", line):
        assert outcome.verdicts == {f"{case} #1": verdict, EXIT_STATUS: status}


@pytest.mark.parametrize(("status", "verdict"), [(0, PASS), (4, SKIP), (137, FAIL), (None, FAIL)])
def test_a_silent_command_is_one_case(status, verdict):
    assert Outcome(status, "# ok 1 in a comment", "").tally == {verdict: 1}


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(st.booleans(), st.text("ab 1", max_size=3))))
def test_cases_with_equal_names_all_count(cases):
    lines = (f"{'ok' if ok else 'not ok'} {n} {name}\n" for n, (ok, name) in enumerate(cases))
    verdicts = Outcome(0, "".join(lines), "").verdicts
    assert list(verdicts.values()) == [*(PASS if ok else FAIL for ok, _ in cases), PASS]


def test_a_warning_is_known_by_its_line():
    def warnings(text):
        return Outcome(0, "", f"WARNING: CPU: {text}").warnings

    first = warnings("0 PID: 7 at mm/slub.c:10 kfree+0x1/0x20")
    assert first == warnings("1 PID: 81 at mm/slub.c:10 its_caller+0xa1/0x3f0")
    assert first != warnings("0 PID: 7 at mm/slub.c:11 kfree+0x1/0x20")
