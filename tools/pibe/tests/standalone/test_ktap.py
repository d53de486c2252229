# SPDX-License-Identifier: GPL-2.0
"""Test that the KTAP reader in support/ accepts nothing but a complete, clean run."""

import pytest

from support import ktap

NESTED = """\
[    1.0] KTAP version 1
[    1.0] 1..1
[    1.0]     KTAP version 1
[    1.0]     # Subtest: suite
[    1.0]     1..2
[    1.0]     ok 1 first
[    1.0]         KTAP version 1
[    1.0]         ok 1 a parameter
[    1.0]     ok 2 second
[    1.0] ok 1 suite
"""


def test_reads_every_depth():
    assert [name for name, _ in ktap.verdicts(NESTED)] == [
        "first",
        "a parameter",
        "second",
        "suite",
    ]
    ktap.assert_passed(NESTED)


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("", id="nothing"),
        pytest.param("ok 1 first\n", id="no header"),
        pytest.param("TAP version 13\nok 1 first\n", id="no plan"),
        pytest.param("TAP version 13\n1..0 # SKIP not root\n", id="no tests"),
        pytest.param("TAP version 13\n1..2\nok 1 first\n", id="crash"),
        pytest.param("TAP version 13\n1..1\nnot ok 1 first\n", id="failure"),
        pytest.param(NESTED.replace("first", "first # SKIP no CPU"), id="nested skip"),
        pytest.param(NESTED.replace("ok 1 a", "not ok 1 a"), id="nested failure"),
        pytest.param(NESTED.replace("1..2", "1..3"), id="nested crash"),
        pytest.param("KTAP version 1\n1..1\n" + NESTED, id="crash in an earlier run"),
    ],
)
def test_refuses(text):
    with pytest.raises(AssertionError):
        ktap.assert_passed(text)
